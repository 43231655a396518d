#include "trainer/cli/flags.hpp"

#include <boost/algorithm/string.hpp>
#include <boost/program_options.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

namespace yoke::trainer {
namespace {

namespace po = boost::program_options;
using enum OnResume;

struct FlagDefinition {
  const char* name;
  std::string_view value;  ///< This is empty for a switch, which takes no value.
  OnResume change;
  const char* help;
};

constexpr auto known_flags = std::to_array<FlagDefinition>({
    {"data", "PATH", applied,
     "the data set: an image folder, a tar or zip file of one, a folder or 'brace{0..9}.tar' "
     "pattern of WebDataset shards, a CSV of files and labels, IDX files, CIFAR binary batches, or "
     "synthetic:CxHxW:CLASSES[:SAMPLES] (default: Fashion-MNIST)"},
    {"val-data", "PATH", applied, "the validation set, in any form that --data takes"},
    {"stage", "DIR", unrelated,
     "copy or unpack the data to this folder once on each node, and read the copy"},
    {"image-size", "N", refused, "resize the images of an image folder to N by N pixels"},
    {"val-fraction", "X", refused,
     "the fraction to hold out for validation if the data has no validation set (default 0.1)"},
    {"augment", "LIST", applied,
     "data augmentation: none, or some of crop,resized-crop,flip,cutout,jitter,mixup,cutmix"},
    {"cache", "SIZE", unrelated,
     "memory on each node for caching decoded images (default: half of what is free)"},
    {"model", "NAME", refused,
     "the model: sepcnn (default), mlp, resnet20, resnet18, resnet50, mobilenetv2, googlenet, "
     "darts, or your own as a FILE.pt2 from yoke.export"},
    {"init", "PATH", refused,
     "fine-tune these weights: a safetensors file, a checkpoint or a run's folder; the default "
     "batch, learning rate and epochs then follow the size of the data"},
    {"freeze", "LIST", refused,
     "what not to train: backbone, or the beginnings of parameters' names, such as "
     "conv1,bn1,layer1"},
    {"class-weights", "KIND", applied,
     "none, or balanced, which gives each class the same weight in the loss"},
    {"batch-per-gpu", "N|auto", applied,
     "each rank's batch size, so the global batch grows with the ranks; auto measures which size "
     "has the best throughput"},
    {"global-batch", "N", applied,
     "the batch size of all ranks together, instead of --batch-per-gpu; it gives the same run on "
     "any number of ranks"},
    {"micro-batch", "N", applied, "accumulate gradients over micro-batches of this size"},
    {"lr", "X", applied,
     "the learning rate for a global batch of --lr-batch; it is scaled to the actual global batch"},
    {"lr-batch", "N", applied,
     "the global batch for which --lr was tuned (default: the batch size that you gave with --lr, "
     "else the recipe's)"},
    {"lr-scaling", "KIND", applied,
     "how the learning rate scales with the global batch: linear (default for SGD), sqrt (default "
     "for the others) or none"},
    {"warmup-epochs", "X", applied,
     "the length of the learning-rate warm-up (default: grows with the scaling of the learning "
     "rate)"},
    {"schedule", "KIND", applied, "the learning-rate schedule: cosine (default), step or constant"},
    {"optimizer", "NAME", refused,
     "the optimizer: sgd (default), adam, adamw (default for an exported model), or for large "
     "batches muon or lars"},
    {"momentum", "X", applied,
     "the momentum, or Adam's beta1 (default 0.9, or 0.8 for mlp with Muon)"},
    {"nesterov", "", applied, "use Nesterov momentum with SGD, Muon or LARS"},
    {"weight-decay", "X", applied,
     "the weight decay, which is not applied to biases and batch norm"},
    {"clip", "X", applied,
     "clip the gradient norm to X, or not at all with 0 (default: 1 if the learning rate is scaled "
     "more than 8 times)"},
    {"label-smoothing", "X", applied,
     "label smoothing: the share of each target that is spread over all classes"},
    {"ema", "DECAY", applied,
     "validate and save a moving average of the weights, with a decay such as 0.999 for each step"},
    {"patience", "N", applied, "end the run after N epochs with no better validation accuracy"},
    {"epochs", "N", applied, "the number of epochs in the run and in its learning-rate schedule"},
    {"steps", "N", unrelated,
     "stop, validate and save after N training steps in all; the learning-rate schedule does not "
     "change"},
    {"seed", "N", refused,
     "the random seed for the initial weights, shuffling, augmentation and the validation split "
     "(default 0)"},
    {"device", "KIND", unrelated,
     "the device to compute on: auto (default), cuda or cpu; auto never falls back to the CPU when "
     "GPUs were granted"},
    {"precision", "KIND", applied,
     "the precision to compute in: auto (default), fp32, bf16 or fp16"},
    {"kernels", "KIND", applied,
     "auto (default) takes each fused kernel that is right and faster; fused takes all that apply, "
     "and fails if one is wrong; library takes none"},
    {"sync-bn", "", applied,
     "compute batch-norm statistics over the global batch, like SyncBatchNorm"},
    {"strategy", "KIND", applied,
     "how the ranks share what they learn: allreduce (default); local, for slow links; or async, a "
     "parameter server for ranks of unequal speed"},
    {"sync-every", "H", applied,
     "with --strategy local, the training steps between two averages of the weights (default 16)"},
    {"max-staleness", "S", applied,
     "with --strategy async, the most batches that a rank may begin while another is at one "
     "(default 8)"},
    {"reduce", "KIND", applied,
     "how the ranks' updates are combined: sum (default), or adasum, which needs no scaling of the "
     "learning rate"},
    {"pipeline", "K", applied,
     "split the layers over K neighbouring GPUs; each K ranks of the world are one replica"},
    {"bucket-size", "SIZE|auto", unrelated,
     "the size of the all-reduce's buckets, or auto to time several in the first steps (default: a "
     "quarter of the model, from 512K to 25M)"},
    {"compress", "KIND", applied,
     "gradient compression for the all-reduce: none (default) or bf16"},
    {"cuda-graph", "WHEN", unrelated,
     "replay training steps from a CUDA graph: auto (default), on or off"},
    {"balance", "", unrelated,
     "give faster ranks a larger share of the global batch, and stragglers a smaller one"},
    {"gpu-memory-limit", "SIZE", unrelated,
     "the most memory that a rank may allocate, on a CPU rank too; it is allocated on demand"},
    {"out", "DIR", unrelated,
     "the run's folder; the same command with the same folder resumes (default: under runs/)"},
    {"checkpoint-every", "N|TIME", unrelated,
     "save a checkpoint every N training steps, or at an interval such as 30s (default 10m)"},
    {"timeout", "SECONDS", unrelated,
     "fail if a rank makes no progress for this long (default 300)"},
    {"requeue", "", unrelated, "near the time limit, save a checkpoint and requeue this batch job"},
    {"trace", "", unrelated, "also write trace.json, a timeline of all ranks for Perfetto"},
    {"tensorboard", "", unrelated, "also write TensorBoard event files, in tensorboard/"},
    {"evaluate", "", unrelated,
     "validate the run in --out, or the weights in --init, without training"},
    {"predict", "PATH", unrelated,
     "classify an image, or data in any form that --data takes, and print the results as CSV"},
    {"top", "K", unrelated, "with --predict, print a row for each of the K likeliest classes"},
    {"dry-run", "", unrelated, "print the resolved settings as JSON, without training"},
    {"config", "FILE", unrelated, "read flags from a file with lines of 'name = value'"},
});

const FlagDefinition* find_flag(const std::string& name) {
  const auto* found = std::find_if(known_flags.begin(), known_flags.end(),
                                   [&](const FlagDefinition& flag) { return name == flag.name; });
  return found == known_flags.end() ? nullptr : found;
}

po::options_description flag_descriptions() {
  po::options_description options("Flags", 100, 66);
  for (const auto& flag : known_flags) {
    auto* value = po::value<std::string>()->value_name(std::string(flag.value));
    if (flag.value.empty()) value->zero_tokens();
    options.add_options()(flag.name, value, flag.help);
  }
  return options;
}

/// Returns "; did you mean --NAME?" if a flag has a similar name, and otherwise a pointer to
/// --help.
std::string suggest_flag(const std::string& name) {
  const auto shared = [&](std::string_view other) {
    return static_cast<std::size_t>(
        std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first - name.begin());
  };
  const auto* best =
      std::max_element(known_flags.begin(), known_flags.end(),
                       [&](auto& a, auto& b) { return shared(a.name) < shared(b.name); });
  if (shared(best->name) < 4) return "; see trainer --help";
  return fmt::format("; did you mean --{}?", best->name);
}

Flags with_one_batch_flag(Flags flags) {
  if (flags.contains("batch-per-gpu") && flags.contains("global-batch")) {
    throw std::invalid_argument("give --batch-per-gpu or --global-batch, not both");
  }
  return flags;
}

Flags flags_from_command_line(const std::vector<std::string>& arguments) {
  const auto options = flag_descriptions();
  // Switches and empty values are parsed here, and the rest by Boost. A switch does not consume the
  // next word, and may be given as --sync-bn=false.
  Flags flags;
  std::vector<std::string> rest;
  for (const auto& word : arguments) {
    const auto equals = word.find('=');
    const FlagDefinition* flag = nullptr;
    if (word.starts_with("--")) flag = find_flag(word.substr(2, equals - 2));
    const FlagDefinition* before = nullptr;
    if (!rest.empty() && rest.back().starts_with("--")) before = find_flag(rest.back().substr(2));
    if (before != nullptr && word.starts_with("--")) {
      throw std::invalid_argument(fmt::format("--{} needs a value", before->name));
    }
    if (flag == nullptr || (!flag->value.empty() && equals + 1 != word.size())) {
      rest.push_back(word);
    } else {
      flags[flag->name] = equals == std::string::npos ? "true" : word.substr(equals + 1);
    }
  }
  try {
    // Abbreviations are not allowed, because a new flag could make them ambiguous.
    const auto style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    for (const auto& option :
         po::command_line_parser(rest).options(options).style(style).run().options) {
      if (option.position_key >= 0) {
        const bool is_shard = option.value[0].find(".tar") != std::string::npos;
        throw std::invalid_argument(
            fmt::format("unexpected '{}'; {}", option.value[0],
                        is_shard ? "put quotes around a pattern of shards" : "see trainer --help"));
      }
      flags[option.string_key] = option.value[0];
    }
  } catch (const po::unknown_option& error) {
    const auto name = error.get_option_name();
    throw std::invalid_argument(
        "unknown flag " + name +
        suggest_flag(boost::trim_left_copy_if(name, [](char c) { return c == '-'; })));
  } catch (const po::error& error) {
    throw std::invalid_argument(error.what());
  }
  return with_one_batch_flag(flags);
}

Flags flags_from_environment() {
  Flags flags;
  for (const auto& flag : known_flags) {
    const auto variable = "TRAINER_" + boost::replace_all_copy(
                                           boost::to_upper_copy(std::string(flag.name)), "-", "_");
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0') flags[flag.name] = value;
  }
  return with_one_batch_flag(flags);
}

Flags flags_from_file(const std::string& file) {
  constexpr std::size_t largest = 1 << 20;
  std::ifstream stream(file, std::ios::binary);
  std::string text(largest + 1, '\0');
  if (stream) {
    text.resize(stream.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
  }
  if (!stream.is_open() || stream.bad()) {
    throw std::invalid_argument(
        fmt::format("cannot read --config {}: {}", file, std::strerror(errno)));
  }
  if (text.size() > largest) {
    throw std::invalid_argument(fmt::format("--config {} is larger than 1 MiB", file));
  }
  return parse_config(text, file);
}

/// Returns a value without its quotes or, if it is not quoted, without its trailing comment.
std::string bare_value(std::string value) {
  if (value.starts_with('"') || value.starts_with('\'')) {
    const auto close = value.find(value[0], 1);
    if (close != std::string::npos) return value.substr(1, close - 1);
  }
  for (const char* mark : {" #", "\t#"}) value.resize(std::min(value.size(), value.find(mark)));
  return boost::trim_copy(value);
}

}  // namespace

Flags parse_config(std::string text, const std::string& file) {
  if (text.find('\0') != std::string::npos) {
    throw std::invalid_argument(fmt::format("{} is not plain text; save it as UTF-8", file));
  }
  boost::erase_all(text, "\xEF\xBB\xBF");
  boost::replace_all(text, "\xC2\xA0", " ");  // a no-break space, from a web page
  boost::replace_all(text, "\r\n", "\n");
  boost::replace_all(text, "\r", "\n");
  Flags flags;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; ++number, std::getline(lines, line);) {
    boost::trim(line);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    const auto end = std::min(line.size(), line.find_first_of("=: \t"));
    auto name = boost::replace_all_copy(boost::to_lower_copy(line.substr(0, end)), "_", "-");
    name.erase(0, name.find_first_not_of('-'));
    auto value = line.substr(end);
    const auto sign = value.find_first_not_of(" \t");
    if (sign != std::string::npos && (value[sign] == '=' || value[sign] == ':')) {
      value = boost::trim_copy(value.substr(sign + 1));
    }
    value = bare_value(value);
    const auto* flag = find_flag(name);
    if (flag == nullptr || name == "config") {
      throw std::invalid_argument(fmt::format("{}, line {}: unknown setting '{}'{}", file, number,
                                              line.substr(0, std::min<std::size_t>(end, 60)),
                                              flag == nullptr ? suggest_flag(name) : ""));
    }
    if (value.empty() && flag->value.empty()) value = "true";
    if (!flags.emplace(name, value).second) {
      throw std::invalid_argument(fmt::format("{}, line {}: {} is set twice", file, number, name));
    }
  }
  return with_one_batch_flag(flags);
}

Flags overlay(Flags under, const Flags& over) {
  if (over.contains("global-batch")) under.erase("batch-per-gpu");
  if (over.contains("batch-per-gpu")) under.erase("global-batch");
  if (over.contains("strategy") && under.contains("strategy") &&
      !boost::iequals(over.at("strategy"), under.at("strategy"))) {
    under.erase("sync-every");
    under.erase("max-staleness");
  }
  for (const auto& [name, value] : over) under[name] = value;
  return under;
}

Flags read_flags(const std::vector<std::string>& arguments) {
  const auto flags = overlay(flags_from_environment(), flags_from_command_line(arguments));
  return flags.contains("config") ? overlay(flags_from_file(flags.at("config")), flags) : flags;
}

OnResume on_resume(const std::string& name) {
  const auto* flag = find_flag(name);
  return flag == nullptr ? unrelated : flag->change;
}

std::string usage() {
  std::ostringstream text;
  text << "Usage: [srun --gres=gpu:N] trainer [FLAG...]\n\n"
          "Trains an image classifier on every GPU that it is given. Defaults come from the "
          "model's recipe.\n"
          "Each flag can also be set as TRAINER_FLAG_NAME, or in a --config file.\n\n"
       << flag_descriptions();
  return text.str();
}

}  // namespace yoke::trainer
