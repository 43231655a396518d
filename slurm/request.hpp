#pragma once

#include <map>
#include <string>

#include "slurm/site.hpp"
#include "slurm/srun_command.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

struct RequestPolicy {
  /// This says that yoke-stage will start the program. Otherwise each rank must be a task, even if
  /// cores are short.
  bool can_fan_out = true;
  bool may_set_task_count = true;
  int cpus_per_gpu = 0;  ///< This is the site's choice, or 0 for a fair share.
  bool built_on_yoke = false;
};

struct Request {
  /// These srun options are to be added. The user gave none of them.
  std::map<std::string, std::string> options;
  StageSettings settings;
};

/// Decides what to ask of Slurm so that a command gets a rank on each GPU. It asks for a task per
/// GPU, the GPUs' share of the cores, PMIx, --kill-on-bad-exit, and a binding that leaves peer GPUs
/// reachable. `environment` must hold no stale variables. Throws std::invalid_argument if the
/// GPUs cannot be divided among ranks.
Request request(const SrunCommand& command, const Environment& environment, const Site& site,
                const RequestPolicy& policy, StageSettings settings);

}  // namespace yoke::slurm
