#include "trainer/flags.hpp"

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

struct Flag {
  const char* name;
  std::string_view value;  ///< empty for a switch
  OnResume change;
  const char* help;
};

constexpr auto known = std::to_array<Flag>({
    {"data", "PATH", applied,
     "IDX files, CIFAR binary batches, an image folder, or synthetic:CxHxW:CLASSES[:SAMPLES] (default: Fashion-MNIST)"},
    {"image-size", "N", refused, "the side to which a folder's images are brought"},
    {"val-fraction", "X", refused, "the part held out where the data has no validation set (default 0.1)"},
    {"augment", "LIST", applied, "none, or some of crop,resized-crop,flip,cutout"},
    {"cache", "SIZE", unrelated, "memory on each node for decoded images (default: half of what is free)"},
    {"model", "NAME", refused, "sepcnn (default), mlp, resnet20, resnet18, resnet50, mobilenetv2, googlenet or darts"},
    {"init", "FILE", refused, "start from safetensors weights"},
    {"batch-per-gpu", "N|auto", applied, "the global batch is the sum over the ranks; auto measures what is fastest"},
    {"global-batch", "N", applied, "instead: the same run on any number of ranks"},
    {"micro-batch", "N", applied, "accumulate gradients over pieces of this size"},
    {"lr", "X", applied, "the learning rate that is right for a global batch of --lr-batch"},
    {"lr-batch", "N", applied, "default: the batch that you gave with --lr, else the recipe's"},
    {"lr-scaling", "KIND", applied, "linear (default for SGD), sqrt (default for Adam) or none"},
    {"warmup-epochs", "X", applied, "default: grows with the scaling of the rate"},
    {"schedule", "KIND", applied, "cosine (default), step or constant"},
    {"optimizer", "NAME", refused, "sgd (default), adam or adamw"},
    {"momentum", "X", applied, "for Adam, its first beta (default 0.9)"},
    {"nesterov", "", applied, "Nesterov's momentum for SGD"},
    {"weight-decay", "X", applied, "not applied to biases and batch norm"},
    {"clip", "X", applied,
     "the largest gradient norm, or 0 for any (default: 1 if the rate is scaled more than 8 times)"},
    {"label-smoothing", "X", applied, "the weight that is spread over all classes"},
    {"epochs", "N", applied, "the length of the run and its schedule"},
    {"steps", "N", unrelated, "stop, validate and save after N steps in all; the schedule stays as it is"},
    {"seed", "N", refused, "for weights, order, augmentation and the split (default 0)"},
    {"device", "KIND", unrelated,
     "auto (default), cuda or cpu; auto never falls back to the CPU when GPUs were granted"},
    {"precision", "KIND", applied, "auto (default), fp32, bf16 or fp16"},
    {"sync-bn", "", applied, "batch norm over the global batch"},
    {"compress", "KIND", applied, "none (default) or bf16, for gradients on their way"},
    {"cuda-graph", "WHEN", unrelated, "auto (default), on or off: replay the steps from a CUDA graph"},
    {"balance", "", unrelated, "give faster ranks a larger share of the global batch"},
    {"gpu-memory-limit", "SIZE", unrelated, "memory grows on demand up to this, on a CPU rank too"},
    {"out", "DIR", unrelated, "the run's folder; the same command with the same folder resumes (default: under runs/)"},
    {"checkpoint-every", "N|TIME", unrelated, "steps, or a time such as 30s (default 10m)"},
    {"timeout", "SECONDS", unrelated, "the longest that a rank may make no progress (default 300)"},
    {"requeue", "", unrelated, "requeue this batch job after saving for its time limit"},
    {"trace", "", unrelated, "also write trace.json, a timeline of all ranks for Perfetto"},
    {"tensorboard", "", unrelated, "also write event files, in tensorboard/"},
    {"evaluate", "", unrelated, "score the run in --out, or --init, without training"},
    {"predict", "PATH", unrelated, "classify an image or a folder of them; prints CSV"},
    {"dry-run", "", unrelated, "print the resolved settings as JSON"},
    {"config", "FILE", unrelated, "read flags from lines of 'name = value'"},
});

const Flag* find_flag(const std::string& name) {
  const auto* found = std::find_if(known.begin(), known.end(), [&](const Flag& flag) { return name == flag.name; });
  return found == known.end() ? nullptr : found;
}

po::options_description description() {
  po::options_description options("Flags", 120, 80);
  for (const auto& flag : known) {
    auto* value = po::value<std::string>()->value_name(std::string(flag.value));
    options.add_options()(flag.name, flag.value.empty() ? value->zero_tokens() : value, flag.help);
  }
  return options;
}

/// "; did you mean --NAME?" for a near miss.
std::string suggestion(const std::string& name) {
  const auto shared = [&](std::string_view other) {
    return static_cast<std::size_t>(std::mismatch(name.begin(), name.end(), other.begin(), other.end()).first -
                                    name.begin());
  };
  const auto* best =
      std::max_element(known.begin(), known.end(), [&](auto& a, auto& b) { return shared(a.name) < shared(b.name); });
  return shared(best->name) >= 4 ? fmt::format("; did you mean --{}?", best->name) : "; see trainer --help";
}

Flags checked(Flags flags) {
  if (flags.contains("batch-per-gpu") && flags.contains("global-batch")) {
    throw std::invalid_argument("give --batch-per-gpu or --global-batch, not both");
  }
  return flags;
}

Flags from_command_line(const std::vector<std::string>& arguments) {
  const auto options = description();
  // A switch takes no word of its own, and may be given as --sync-bn=false. Abbreviations would break with new flags.
  Flags flags;
  std::vector<std::string> rest;
  for (const auto& word : arguments) {
    const auto* flag = word.starts_with("--") ? find_flag(word.substr(2, word.find('=') - 2)) : nullptr;
    const auto* before = !rest.empty() && rest.back().starts_with("--") ? find_flag(rest.back().substr(2)) : nullptr;
    if (before != nullptr && word.starts_with("--")) {
      throw std::invalid_argument(fmt::format("--{} needs a value", before->name));
    }
    if (flag == nullptr || (!flag->value.empty() && word.find('=') + 1 != word.size())) {
      rest.push_back(word);
    } else {
      flags[flag->name] = word.find('=') == std::string::npos ? "true" : word.substr(word.find('=') + 1);
    }
  }
  try {
    const auto style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    for (const auto& option : po::command_line_parser(rest).options(options).style(style).run().options) {
      if (option.position_key >= 0) {
        throw std::invalid_argument(fmt::format("unexpected '{}'; see trainer --help", option.value[0]));
      }
      flags[option.string_key] = option.value[0];
    }
  } catch (const po::unknown_option& error) {
    const auto name = error.get_option_name();
    throw std::invalid_argument("unknown flag " + name +
                                suggestion(boost::trim_left_copy_if(name, [](char c) { return c == '-'; })));
  } catch (const po::error& error) {
    throw std::invalid_argument(error.what());
  }
  return checked(flags);
}

Flags from_environment() {
  Flags flags;
  for (const auto& flag : known) {
    const auto variable = "TRAINER_" + boost::replace_all_copy(boost::to_upper_copy(std::string(flag.name)), "-", "_");
    const char* value = std::getenv(variable.c_str());
    if (value != nullptr && *value != '\0') flags[flag.name] = value;
  }
  return checked(flags);
}

Flags from_file(const std::string& file) {
  constexpr std::size_t largest = 1 << 20;
  std::ifstream stream(file, std::ios::binary);
  std::string text(largest + 1, '\0');
  if (stream) text.resize(stream.read(text.data(), static_cast<std::streamsize>(text.size())).gcount());
  if (!stream.is_open() || stream.bad()) {
    throw std::invalid_argument(fmt::format("cannot read --config {}: {}", file, std::strerror(errno)));
  }
  if (text.size() > largest) throw std::invalid_argument(fmt::format("--config {} is larger than 1 MiB", file));
  return parse_config(text, file);
}

/// Without its quotes, or else without its comment.
std::string bare_value(std::string value) {
  const auto close = value.starts_with('"') || value.starts_with('\'') ? value.find(value[0], 1) : std::string::npos;
  if (close != std::string::npos) return value.substr(1, close - 1);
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
                                              flag == nullptr ? suggestion(name) : ""));
    }
    if (value.empty() && flag->value.empty()) value = "true";
    if (!flags.emplace(name, value).second) {
      throw std::invalid_argument(fmt::format("{}, line {}: {} is set twice", file, number, name));
    }
  }
  return checked(flags);
}

Flags overlay(Flags under, const Flags& over) {
  if (over.contains("global-batch")) under.erase("batch-per-gpu");
  if (over.contains("batch-per-gpu")) under.erase("global-batch");
  for (const auto& [name, value] : over) under[name] = value;
  return under;
}

Flags read_flags(const std::vector<std::string>& arguments) {
  const auto flags = overlay(from_environment(), from_command_line(arguments));
  return flags.contains("config") ? overlay(from_file(flags.at("config")), flags) : flags;
}

OnResume on_resume(const std::string& name) {
  const auto* flag = find_flag(name);
  return flag == nullptr ? unrelated : flag->change;
}

std::string usage() {
  std::ostringstream text;
  text << "Usage: [srun --gres=gpu:N] trainer [FLAG...]\n\n"
          "Trains an image classifier on every GPU that it is given. Defaults come from the model's recipe.\n"
          "Each flag can also be set as TRAINER_FLAG_NAME, or in a --config file.\n\n"
       << description();
  return text.str();
}

}  // namespace yoke::trainer
