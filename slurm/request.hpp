#pragma once

#include <map>
#include <string>

#include "slurm/site.hpp"
#include "slurm/srun_command.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

struct RequestPolicy {
  /// Whether yoke-stage will start the program. If not, each rank must be a task, even where cores are short.
  bool can_fan_out = true;
  bool may_set_task_count = true;
  int cpus_per_gpu = 0;  ///< the site's choice, or 0 for a fair share
};

struct Request {
  std::map<std::string, std::string> options;  ///< srun options to add; none of them was given by the user
  StageSettings settings;
};

/// Decides what to ask of Slurm so that a command gets a rank on each GPU: a task per GPU, their share of the cores,
/// PMIx, an end when one task fails, and peers' GPUs left reachable. `environment` holds no stale variables.
Request request(const SrunCommand& command, const Environment& environment, const Site& site,
                const RequestPolicy& policy, StageSettings settings);

}  // namespace yoke::slurm
