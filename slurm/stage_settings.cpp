#include "slurm/stage_settings.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "topology/text.hpp"

namespace yoke::slurm {
namespace {

using S = StageSettings;

const std::map<std::string, bool S::*> switches{
    {"--managed", &S::managed},     {"--keep-cpus", &S::keep_cpus}, {"--keep-memory", &S::keep_memory},
    {"--keep-gpus", &S::keep_gpus}, {"--terminal", &S::terminal},   {"--tf-config", &S::tf_config},
    {"--verbose", &S::verbose},     {"--plan", &S::plan},           {"--optional", &S::optional},
    {"--bind-only", &S::bind_only}, {"--local", &S::local},         {"--label", &S::label}};

const std::map<std::string, int S::*> numbers{
    {"--ranks-per-gpu", &S::ranks_per_gpu}, {"--restart", &S::restart}, {"--ranks", &S::ranks}, {"--gpus", &S::gpus}};

}  // namespace

Words to_words(const StageSettings& settings) {
  Words result;
  for (const auto& [name, member] : switches) {
    if (settings.*member) result.push_back(name);
  }
  for (const auto& [name, member] : numbers) {
    if (settings.*member != S{}.*member) result.push_back(fmt::format("{}={}", name, settings.*member));
  }
  return result;
}

StageSettings parse_settings(const Words& words) {
  StageSettings settings;
  for (const auto& word : words) {
    const auto parts = split(word, '=');
    const auto number = parts.size() == 2 && numbers.contains(parts[0]) ? to_count(parts[1]) : std::nullopt;
    if (number) {
      settings.*numbers.at(parts[0]) = *number;
    } else if (switches.contains(word)) {
      settings.*switches.at(word) = true;
    } else {
      throw std::invalid_argument(fmt::format("unknown setting '{}'; is one release of yoke on all nodes?", word));
    }
  }
  if (settings.ranks_per_gpu < 1 || settings.ranks_per_gpu > most_ranks_per_gpu) {
    throw std::invalid_argument(
        fmt::format("a GPU can hold from 1 to {} ranks, not {}", most_ranks_per_gpu, settings.ranks_per_gpu));
  }
  return settings;
}

}  // namespace yoke::slurm
