#pragma once

// The plugin decides in srun (local.cpp) and acts in each task (remote.cpp). dispatch.cpp has Slurm's hooks.

#include <cstdint>
#include <string>

#include "topology/process.hpp"

// The hooks are declared outside the header's own guard.
extern "C" {
#include <slurm/spank.h>
}

namespace yoke::spank {

/// The site's line in plugstack.conf.
struct Config {
  Words programs{"trainer"};
  bool bind_by_default = false;
  int cpus_per_gpu = 0;
  std::string topology;
  Words complaints;  ///< about the parts that were ignored
};

Config parse_config(const Words& arguments);
std::string complaint_about(const std::string& argument, const std::string& why = "");

/// In srun, before it reads its options: sets their defaults in its environment.
void prepare_step(const Config& config);

/// In slurmstepd, as root: notes the step's GPU variables before Slurm narrows or unsets them.
void remember_step(spank_t spank, const Config& config);

/// In a task, as the user, just before it starts. Ends the task if the request cannot be met.
void place_task(spank_t spank, const Config& config);

}  // namespace yoke::spank
