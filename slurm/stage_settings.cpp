#include "slurm/stage_settings.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

using S = StageSettings;

const std::map<std::string, bool S::*> flag_settings{{"--managed", &S::managed},
                                                     {"--keep-cpus", &S::keep_cpus},
                                                     {"--keep-memory", &S::keep_memory},
                                                     {"--keep-gpus", &S::keep_gpus},
                                                     {"--keep-pmi", &S::keep_pmi},
                                                     {"--terminal", &S::terminal},
                                                     {"--sentinel", &S::sentinel},
                                                     {"--tf-config", &S::tf_config},
                                                     {"--verbose", &S::verbose},
                                                     {"--counted-tasks", &S::counted_tasks},
                                                     {"--clean-apptainer", &S::clean_apptainer},
                                                     {"--task-output", &S::task_output},
                                                     {"--launcher", &S::launcher},
                                                     {"--equal-nodes", &S::equal_nodes},
                                                     {"--c10d", &S::c10d},
                                                     {"--standalone", &S::standalone},
                                                     {"--pyxis", &S::pyxis},
                                                     {"--plan", &S::plan},
                                                     {"--optional", &S::optional},
                                                     {"--bind-only", &S::bind_only},
                                                     {"--local", &S::local},
                                                     {"--watch", &S::watch},
                                                     {"--kill-on-failure", &S::kill_on_failure},
                                                     {"--label", &S::label}};

const std::map<std::string, int S::*> number_settings{{"--ranks-per-gpu", &S::ranks_per_gpu},
                                                      {"--gpus-per-rank", &S::gpus_per_rank},
                                                      {"--restart", &S::restart},
                                                      {"--ranks", &S::ranks},
                                                      {"--stall", &S::stall},
                                                      {"--timeout", &S::timeout},
                                                      {"--stop-timeout", &S::stop_timeout},
                                                      {"--gpus", &S::gpus}};

const std::map<std::string, std::string S::*> text_settings{{"--out", &S::out},
                                                            {"--title", &S::title}};

/// The plugin joins the words with spaces, so a text holds those as URLs do.
std::string percent_encoded(const std::string& text) {
  std::string word;
  for (const unsigned char letter : text) {
    const bool plain = letter > ' ' && letter != '%' && letter != '=';
    word += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02x}", letter);
  }
  return word;
}

std::string percent_decoded(std::string word) {
  for (auto at = word.find('%'); at != std::string::npos; at = word.find('%', at + 1)) {
    const auto code = std::strtol(word.substr(at + 1, 2).c_str(), nullptr, 16);
    word.replace(at, 3, 1, static_cast<char>(code));
  }
  return word;
}

}  // namespace

Words to_words(const StageSettings& settings) {
  Words result;
  for (const auto& [name, member] : flag_settings) {
    if (settings.*member) result.push_back(name);
  }
  for (const auto& [name, member] : number_settings) {
    if (settings.*member != S{}.*member) {
      result.push_back(fmt::format("{}={}", name, settings.*member));
    }
  }
  for (const auto& [name, member] : text_settings) {
    if (!(settings.*member).empty())
      result.push_back(name + '=' + percent_encoded(settings.*member));
  }
  return result;
}

StageSettings parse_settings(const Words& words) {
  StageSettings settings;
  for (const auto& word : words) {
    const auto parts = split(word, '=');
    std::optional<int> number;
    if (parts.size() == 2 && number_settings.contains(parts[0])) number = to_count(parts[1]);
    if (number) {
      settings.*number_settings.at(parts[0]) = *number;
    } else if (parts.size() == 2 && text_settings.contains(parts[0])) {
      settings.*text_settings.at(parts[0]) = percent_decoded(parts[1]);
    } else if (flag_settings.contains(word)) {
      settings.*flag_settings.at(word) = true;
    } else {
      throw std::invalid_argument(
          fmt::format("unknown setting '{}'; is one release of yoke on all nodes?", word));
    }
  }
  if (settings.ranks_per_gpu < 1 || settings.ranks_per_gpu > most_ranks_per_gpu) {
    throw std::invalid_argument(fmt::format("a GPU can hold from 1 to {} ranks, not {}",
                                            most_ranks_per_gpu, settings.ranks_per_gpu));
  }
  return settings;
}

}  // namespace yoke::slurm
