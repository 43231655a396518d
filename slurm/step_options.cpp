#include "slurm/step_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

int seconds_in(const Option& option) {
  const auto seconds = to_count(option.value);
  if (!seconds || *seconds < 1) {
    throw std::invalid_argument(fmt::format("--{} takes a whole number of seconds from 1, not '{}'",
                                            option.name, option.value));
  }
  return *seconds;
}

int gpus_in(const Option& option) {
  if (option.value == "all") return all_gpus;
  const auto count = to_count(option.value);
  if (!count || *count < 1 || *count > 64) {
    throw std::invalid_argument(fmt::format("--{} takes a number from 1 to 64, or all, not '{}'",
                                            option.name, option.value));
  }
  return *count;
}

}  // namespace

bool is_step_option(const std::string& name) {
  return std::ranges::any_of(step_options, [&](auto& option) { return name == option.name; });
}

bool yrun_option_takes_value(const std::string& name) {
  return is_step_option(name) || name == "yoke-ranks-per-gpu" || name == "yoke-max-restarts" ||
         name == "yoke-stop-timeout" || name == "yoke-min-nodes";
}

void apply_step_option(const Option& option, StageSettings& settings) {
  if (option.name == "yoke-gpus-per-rank") settings.gpus_per_rank = gpus_in(option);
  if (option.name == "yoke-stall") settings.stall = seconds_in(option);
  if (option.name == "yoke-timeout") settings.timeout = seconds_in(option);
  if (option.name == "yoke-out") {
    if (option.value.empty()) throw std::invalid_argument("--yoke-out takes a folder");
    settings.out = std::filesystem::absolute(option.value);
  }
  if (option.name == "yoke-watch") {
    if (option.value != "on" && option.value != "off") {
      throw std::invalid_argument(
          fmt::format("--yoke-watch takes on or off, not '{}'", option.value));
    }
    settings.watch = option.value == "on";
  }
}

}  // namespace yoke::slurm
