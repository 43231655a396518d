#pragma once

#include <string>

#include "slurm/stage_settings.hpp"

namespace yoke::watch {

/// Holds what a keeper and a watcher know of their job step from the start.
struct Place {
  slurm::StageSettings settings;
  Environment environment;  ///< This is the rank's.
  std::string key, socket_name;
  int rank = 0, size = 1, local_rank = 0, node = 0;
  Words nodes;  ///< These are the job step's nodes, by Slurm's names.
};

/// Throws std::exception if a variable is missing.
Place read_place(slurm::StageSettings settings, Environment environment);

}  // namespace yoke::watch
