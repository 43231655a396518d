#include "trainer/cli/options.hpp"

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <set>
#include <stdexcept>

#include "base/text.hpp"

namespace yoke::trainer {
namespace {

template <class T>
using Choices = std::vector<std::pair<std::string, T>>;

const Choices<Precision> precisions{{"auto", Precision::automatic},
                                    {"fp32", Precision::fp32},
                                    {"bf16", Precision::bf16},
                                    {"fp16", Precision::fp16}};
const Choices<KernelMode> kernel_modes{{"auto", KernelMode::automatic},
                                       {"fused", KernelMode::fused},
                                       {"library", KernelMode::library}};
const Choices<OptimizerKind> optimizers{{"sgd", OptimizerKind::sgd},
                                        {"adam", OptimizerKind::adam},
                                        {"adamw", OptimizerKind::adamw},
                                        {"muon", OptimizerKind::muon},
                                        {"lars", OptimizerKind::lars}};
const Choices<Strategy> strategies{
    {"allreduce", Strategy::allreduce}, {"local", Strategy::local}, {"async", Strategy::async}};
const Choices<Scaling> scalings{
    {"linear", Scaling::linear}, {"sqrt", Scaling::sqrt}, {"none", Scaling::none}};
const Choices<Schedule::Decay> decays{{"cosine", Schedule::Decay::cosine},
                                      {"step", Schedule::Decay::step},
                                      {"constant", Schedule::Decay::constant}};
const Choices<Device> devices{
    {"auto", Device::automatic}, {"cuda", Device::cuda}, {"cpu", Device::cpu}};
const Choices<bool> truths{{"true", true}, {"false", false}, {"yes", true}, {"no", false},
                           {"on", true},   {"off", false},   {"1", true},   {"0", false}};
const std::map<std::string, bool Augmentation::*> augmentations{
    {"crop", &Augmentation::padded_crop}, {"resized-crop", &Augmentation::resized_crop},
    {"flip", &Augmentation::flip},        {"cutout", &Augmentation::cutout},
    {"jitter", &Augmentation::jitter},    {"mixup", &Augmentation::mixup},
    {"cutmix", &Augmentation::cutmix}};

template <class T>
std::string name_in(const Choices<T>& choices, T value) {
  return std::find_if(choices.begin(), choices.end(),
                      [&](const auto& choice) { return choice.second == value; })
      ->first;
}

class Reader {
 public:
  explicit Reader(const Flags& flags) : flags_(flags) {}

  [[nodiscard]] bool has(const std::string& name) const { return flags_.contains(name); }
  [[nodiscard]] std::string text(const std::string& name) const {
    return has(name) ? flags_.at(name) : "";
  }
  [[nodiscard]] std::string word(const std::string& name) const {
    return boost::to_lower_copy(text(name));
  }

  [[noreturn]] void refuse(const std::string& name, const std::string& takes) const {
    throw std::invalid_argument(fmt::format("--{} takes {}, not '{}'", name, takes, text(name)));
  }

  template <class T>
  [[nodiscard]] std::optional<T> number(const std::string& name, T least, T most,
                                        const std::string& takes) const {
    if (!has(name)) return std::nullopt;
    const auto given = text(name);
    T value{};
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
    if (error != std::errc() || *end != '\0' || !(value >= least && value <= most)) {
      refuse(name, takes);
    }
    return value;
  }

  [[nodiscard]] std::optional<std::int64_t> whole(const std::string& name, std::int64_t least,
                                                  std::int64_t most) const {
    return number(name, least, most, fmt::format("a whole number from {} to {}", least, most));
  }

  [[nodiscard]] std::optional<double> fraction(const std::string& name) const {
    return number(name, 0.0, 1 - 1e-9, "a number from 0 to below 1");
  }

  /// Reads a number and one of the units, such as "10m".
  [[nodiscard]] std::optional<double> measure(const std::string& name,
                                              const std::map<std::string, double>& units,
                                              double least, const std::string& takes) const {
    if (!has(name)) return std::nullopt;
    const auto given = word(name);
    double value = 0;
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
    const auto unit = units.find(boost::trim_copy(std::string(end)));
    if (error != std::errc() || unit == units.end() ||
        !(value * unit->second >= least && value < 1e6)) {
      refuse(name, takes);
    }
    return value * unit->second;
  }

  [[nodiscard]] std::optional<std::int64_t> size(
      const std::string& name, double least,
      const std::string& takes = "a size such as 512M or 8G") const {
    std::map<std::string, double> units{{"", 0x1p20}};  // A bare number is MiB, as in Slurm.
    for (const auto& [letter, bytes] :
         {std::pair{"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}}) {
      for (const char* ending : {"", "b", "ib"}) units[letter + std::string(ending)] = bytes;
    }
    const auto bytes = measure(name, units, least, takes);
    return bytes ? std::optional(static_cast<std::int64_t>(*bytes)) : std::nullopt;
  }

  template <class T>
  [[nodiscard]] std::optional<T> choice(const std::string& name, const Choices<T>& choices) const {
    if (!has(name)) return std::nullopt;
    std::vector<std::string> names;
    for (const auto& [choice, value] : choices) {
      if (choice == word(name)) return value;
      names.push_back(choice);
    }
    refuse(name, "one of " + boost::join(names, ", "));
  }

  [[nodiscard]] bool is_on(const std::string& name) const {
    return choice(name, truths).value_or(false);
  }

 private:
  const Flags& flags_;
};

std::optional<Augmentation> read_augmentation(const Reader& read) {
  if (!read.has("augment")) return std::nullopt;
  Augmentation augment;
  std::vector<std::string> names;
  for (auto& name :
       boost::split(names, read.word("augment"), [](char letter) { return letter == ','; })) {
    boost::trim(name);
    if (name == "none" && names.size() == 1) break;
    if (!augmentations.contains(name)) {
      read.refuse("augment", "none, or some of crop,resized-crop,flip,cutout,jitter,mixup,cutmix");
    }
    augment.*augmentations.at(name) = true;
  }
  return augment;
}

void read_batch_and_learning_rate(const Reader& read, Options& options) {
  constexpr std::int64_t most = 1 << 24;
  options.auto_batch = read.word("batch-per-gpu") == "auto";
  if (!options.auto_batch) {
    options.batch_per_gpu = read.number<std::int64_t>(
        "batch-per-gpu", 1, most, fmt::format("auto, or a whole number from 1 to {}", most));
  }
  options.global_batch = read.whole("global-batch", 1, most);
  options.micro_batch = read.whole("micro-batch", 1, most);
  options.lr = read.number("lr", 1e-30, 1e30, "a number above 0");
  options.lr_batch = read.whole("lr-batch", 1, most);
  options.lr_scaling = read.choice("lr-scaling", scalings);
  options.warmup_epochs = read.number("warmup-epochs", 0.0, 1e6, "a number from 0 up");
  options.schedule = read.choice("schedule", decays).value_or(options.schedule);
}

void read_parallelism(const Reader& read, Options& options) {
  constexpr std::int64_t default_sync_every = 16;
  auto& parallel = options.parallel;
  parallel.strategy = read.choice("strategy", strategies).value_or(Strategy::allreduce);
  const bool is_local = parallel.strategy == Strategy::local;
  parallel.sync_every =
      read.whole("sync-every", 1, 1'000'000).value_or(is_local ? default_sync_every : 1);
  parallel.max_staleness = read.whole("max-staleness", 1, 10'000).value_or(parallel.max_staleness);
  parallel.adasum = read.choice<bool>("reduce", {{"sum", false}, {"adasum", true}}).value_or(false);
  parallel.stages = static_cast<int>(read.whole("pipeline", 1, 256).value_or(1));
  options.tunes_buckets = read.word("bucket-size") == "auto";
  if (!options.tunes_buckets) {
    options.bucket_bytes = read.size("bucket-size", 1, "auto, or a size such as 512K or 25M");
  }
}

void read_run(const Reader& read, Options& options) {
  options.out = read.text("out");
  if (read.text("checkpoint-every").find_first_not_of("0123456789") == std::string::npos) {
    options.pace.checkpoint_steps = read.whole("checkpoint-every", 1, 1'000'000'000).value_or(0);
  } else {
    const std::map<std::string, double> units{{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
    options.pace.checkpoint_period = std::chrono::duration<double>(
        read.measure("checkpoint-every", units, 1e-3,
                     "a number of steps, or a time such as 30s, 10m or 2h")
            .value_or(0));
  }
  options.world.timeout = std::chrono::seconds(
      read.whole("timeout", 1, 10'000'000).value_or(options.world.timeout.count()));
  options.pace.requeue = read.is_on("requeue");
  options.trace = read.is_on("trace");
  options.tensorboard = read.is_on("tensorboard");
  options.evaluate = read.is_on("evaluate");
  options.predict = read.text("predict");
  options.top = read.whole("top", 1, 1'000'000).value_or(1);
  if (read.has("top") && !read.has("predict")) throw std::invalid_argument("--top needs --predict");
  options.dry_run = read.is_on("dry-run");
  if (options.evaluate && read.has("predict")) {
    throw std::invalid_argument("give --evaluate or --predict, not both");
  }
  const bool has_weights = read.has("out") || read.has("init") || is_model_file(options.model);
  if ((options.evaluate || read.has("predict")) && !has_weights) {
    throw std::invalid_argument(
        fmt::format("--{} needs weights: give a run's folder with --out, or weights with --init",
                    options.evaluate ? "evaluate" : "predict"));
  }
}

std::string canonical_value(const std::string& name, const std::string& value) {
  if (is_path_flag(name) || (name == "model" && is_model_file(value))) {
    return (std::filesystem::path(value) / "").lexically_normal();
  }
  const auto word = name == "freeze" ? value : boost::to_lower_copy(value);
  for (const auto& [spelling, truth] : truths) {
    if (word == spelling) return truth ? "1" : "0";
  }
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error == std::errc() && *end == '\0') return fmt::to_string(number);
  std::set<std::string> items;
  for (const auto& item : split(word, ',')) items.insert(trim(item));
  return boost::join(items, ",");
}

}  // namespace

Options interpret(const Flags& flags) {
  const Reader read(flags);
  Options options;
  options.flags = flags;
  for (const auto& [name, value] : flags) {
    if (value.empty()) {
      throw std::invalid_argument(fmt::format("--{} was given an empty value", name));
    }
  }
  options.data = read.text("data");
  options.val_data = read.text("val-data");
  options.stage = read.text("stage");
  options.model = is_model_file(read.text("model")) ? read.text("model") : read.word("model");
  options.init = read.text("init");
  options.freeze = read.text("freeze");
  options.balanced_classes =
      read.choice<bool>("class-weights", {{"none", false}, {"balanced", true}});
  options.ema = read.fraction("ema").value_or(0);
  options.patience = read.whole("patience", 1, 1'000'000);
  options.image_size = read.whole("image-size", 8, 2048);
  options.val_fraction = read.fraction("val-fraction");
  options.augment = read_augmentation(read);
  options.cache_bytes = read.size("cache", 0);
  read_batch_and_learning_rate(read, options);
  options.optimizer = read.choice("optimizer", optimizers);
  options.momentum = read.fraction("momentum");
  options.nesterov = read.choice("nesterov", truths);
  options.weight_decay = read.number("weight-decay", 0.0, 100.0, "a number from 0 to 100");
  options.clip = read.number("clip", 0.0, 1e30, "a number from 0 up");
  options.label_smoothing = read.fraction("label-smoothing");
  options.epochs = read.whole("epochs", 1, 1'000'000);
  options.steps = read.whole("steps", 1, 2'000'000'000);
  options.seed = read.whole("seed", 0, (1LL << 53) - 1).value_or(0);
  options.world.device = read.choice("device", devices).value_or(Device::automatic);
  options.precision = read.choice("precision", precisions).value_or(Precision::automatic);
  options.kernels = read.choice("kernels", kernel_modes).value_or(KernelMode::automatic);
  options.sync_bn = read.is_on("sync-bn");
  options.compress =
      read.choice<bool>("compress", {{"none", false}, {"bf16", true}}).value_or(false);
  options.cuda_graph = read.choice<std::optional<bool>>(
                               "cuda-graph", {{"auto", std::nullopt}, {"on", true}, {"off", false}})
                           .value_or(std::nullopt);
  options.balance = read.is_on("balance");
  options.memory_limit = read.size("gpu-memory-limit", 1).value_or(0);
  read_parallelism(read, options);
  read_run(read, options);
  return options;
}

bool is_model_file(const std::string& model) {
  return model.find_first_of("./") != std::string::npos;
}

bool is_path_flag(const std::string& name) {
  return name == "data" || name == "val-data" || name == "init";
}

bool is_same_value(const std::string& name, const std::string& one, const std::string& other) {
  return canonical_value(name, one) == canonical_value(name, other);
}

std::optional<Precision> precision_named(const std::string& name) {
  for (const auto& [choice, precision] : precisions) {
    if (choice == name && precision != Precision::automatic) return precision;
  }
  return std::nullopt;
}

std::string name_of(Augmentation augment) {
  std::vector<std::string> names;
  for (const auto& [name, member] : augmentations) {
    if (augment.*member) names.push_back(name);
  }
  return names.empty() ? "none" : boost::join(names, ",");
}

std::string name_of(Precision precision) { return name_in(precisions, precision); }
std::string name_of(KernelMode mode) { return name_in(kernel_modes, mode); }
std::string name_of(OptimizerKind optimizer) { return name_in(optimizers, optimizer); }
std::string name_of(Strategy strategy) { return name_in(strategies, strategy); }
std::string name_of(Scaling scaling) { return name_in(scalings, scaling); }
std::string name_of(Schedule::Decay decay) { return name_in(decays, decay); }

}  // namespace yoke::trainer
