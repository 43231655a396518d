#pragma once

// Both yrun and the plugin take these options.

#include <array>
#include <string>

#include "slurm/srun_command.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

struct StepOption {
  const char *name, *value, *help;
};

inline constexpr std::array<StepOption, 5> step_options{{
    {"yoke-gpus-per-rank", "count|all", "give each rank so many neighbouring GPUs (default 1)"},
    {"yoke-watch", "on|off", "name the rank that fails, hangs or lags (default on)"},
    {"yoke-stall", "seconds", "report a rank that holds up the others so long (default 60)"},
    {"yoke-timeout", "seconds", "end the job step once a rank has held up the others so long"},
    {"yoke-out", "directory", "keep the stacks, timings and summary there, for yoke report"},
}};

bool is_step_option(const std::string& name);

/// Returns whether one of yrun's own options takes a value. That includes `step_options`.
bool yrun_option_takes_value(const std::string& name);

/// Applies one of `step_options`. Throws std::invalid_argument for a bad value.
void apply_step_option(const Option& option, StageSettings& settings);

}  // namespace yoke::slurm
