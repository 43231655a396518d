#include "slurm/srun_command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <stdexcept>

#include "base/text.hpp"
#include "slurm/srun_options.hpp"

namespace yoke::slurm {
namespace {

using Unread = std::deque<std::string>;

std::string main_name(std::string_view name) {
  static const std::map<std::string_view, std::string_view> aliases{
      {"cluster", "clusters"},
      {"cpu_bind", "cpu-bind"},
      {"ntasks-per-tres", "ntasks-per-gpu"},
      {"pack-group", "het-group"},
      {"tasks-per-node", "ntasks-per-node"}};
  return std::string(aliases.contains(name) ? aliases.at(name) : name);
}

void take_value(Option& option, Unread& unread) {
  if (unread.empty()) throw std::invalid_argument(fmt::format("--{} needs a value", option.name));
  option.value = unread.front();
  unread.pop_front();
}

/// Returns the options that a name may abbreviate.
std::vector<OptionSpec> candidates(std::string_view name) {
  std::vector<OptionSpec> found;
  for (const auto& spec : srun_options()) {
    if (spec.name == name) return {spec};
    if (spec.name.starts_with(name)) found.push_back(spec);
  }
  return found;
}

Option read_long(const std::string& word, Unread& unread, const TakesValue& takes_value) {
  const auto equals = word.find('=');
  const auto typed = word.substr(2, equals == std::string::npos ? equals : equals - 2);
  // If several options match, an older srun knows only the first, and a newer srun will itself
  // refuse the word.
  const auto specs = candidates(typed);
  Option option{specs.empty() ? typed : main_name(specs.front().name), {}, {word}};
  if (equals != std::string::npos) {
    option.value = word.substr(equals + 1);
    return option;
  }
  bool separate = specs.size() == 1 && specs.front().value == Value::required;
  if (specs.size() != 1 && !unread.empty() && !unread.front().starts_with('-')) {
    separate = takes_value(word);
  }
  if (separate) {
    take_value(option, unread);
    option.words.push_back(option.value);
  }
  return option;
}

std::vector<Option> read_letters(const std::string& word, Unread& unread) {
  std::vector<Option> group;
  Words typed{word};
  for (std::size_t at = 1; at < word.size(); ++at) {
    const auto specs = srun_options();
    const auto spec = std::find_if(specs.begin(), specs.end(),
                                   [&](const auto& s) { return s.letter == word[at]; });
    if (spec == specs.end()) {
      throw std::invalid_argument(fmt::format("srun has no option -{}", word[at]));
    }
    Option& option = group.emplace_back(Option{std::string(spec->name), {}, {}});
    if (spec->value == Value::none) continue;
    option.value = word.substr(at + 1);
    if (option.value.empty() && spec->value == Value::required) {
      take_value(option, unread);
      typed.push_back(option.value);
    }
    break;
  }
  group.front().words = typed;
  return group;
}

}  // namespace

std::optional<std::string> SrunCommand::find(std::string_view name) const {
  const auto last =
      std::find_if(options.rbegin(), options.rend(), [&](const auto& o) { return o.name == name; });
  if (last == options.rend()) return std::nullopt;
  return last->value;
}

SrunCommand parse_srun(const Words& arguments, const TakesValue& takes_value) {
  SrunCommand command;
  Unread unread(arguments.begin(), arguments.end());
  while (!unread.empty() && unread.front().size() > 1 && unread.front().starts_with('-')) {
    const auto word = unread.front();
    unread.pop_front();
    if (word == "--") break;
    if (word.starts_with("--")) {
      command.options.push_back(read_long(word, unread, takes_value));
    } else {
      for (auto& option : read_letters(word, unread)) command.options.push_back(std::move(option));
    }
  }
  command.program.assign(unread.begin(), unread.end());
  // srun splits at a lone colon even among the program's arguments.
  command.heterogeneous = std::count(unread.begin(), unread.end(), ":") > 0;
  return command;
}

TakesValue ask_srun(const std::string& path, const Environment& environment) {
  return [path, environment](const std::string& word) {
    // The plugin's --yoke takes a value only after "=", and its other options always take one.
    if (word.starts_with("--yoke")) return word != "--yoke";
    // Without a program, srun starts nothing. It prints its version unless the option consumes
    // --version as its value.
    auto plain = environment;
    plain["LC_ALL"] = "C";
    const auto answer = capture({path, word, "--version"}, plain, std::chrono::seconds(10));
    if (!answer) {
      throw std::invalid_argument(
          fmt::format("cannot tell whether {0} takes a value; write {0}=VALUE", word));
    }
    if (answer->err.find("unrecognized option") != std::string::npos) {
      throw std::invalid_argument(fmt::format("srun has no option {}", word));
    }
    if (answer->err.find("is ambiguous") != std::string::npos) {
      throw std::invalid_argument(
          fmt::format("{} could be several of srun's options; type more of it", word));
    }
    return !answer->out.starts_with("slurm");
  };
}

Words variables_of(std::string_view name) {
  Words variables;
  // Slurm 22.05 and 23.02 read this variable.
  if (name == "cpus-per-task") variables.emplace_back("SRUN_CPUS_PER_TASK");
  for (const auto& spec : srun_options()) {
    if (main_name(spec.name) == name && !spec.variable.empty()) {
      variables.emplace_back(spec.variable);
    }
  }
  if (name == "ntasks") variables.emplace_back("SLURM_NPROCS");
  return variables;
}

std::optional<std::string> asked(const SrunCommand& command, const Environment& environment,
                                 std::string_view name) {
  if (auto value = command.find(name)) return value;
  for (const auto& variable : variables_of(name)) {
    if (environment.contains(variable)) return environment.at(variable);
  }
  return std::nullopt;
}

}  // namespace yoke::slurm
