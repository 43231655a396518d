#pragma once

// The plugin decides in srun (local.cpp) and acts in each task (remote.cpp). dispatch.cpp has
// Slurm's hooks.

#include "slurm/plugin_config.hpp"

// spank.h declares the hooks outside its own extern "C" block.
extern "C" {
#include <slurm/spank.h>
}

namespace yoke::spank {

using Config = slurm::PluginConfig;

/// Sets defaults for srun's options in its environment. It runs in srun, before srun reads them.
void prepare_step(const Config& config);

/// Saves the job step's GPU variables before Slurm narrows or unsets them. It runs in slurmstepd,
/// as root.
void remember_step(spank_t spank, const Config& config);

/// Binds a task and exports its variables, or ends the task if the request cannot be met. It runs
/// in the task, as the user, just before exec.
void place_task(spank_t spank, const Config& config);

}  // namespace yoke::spank
