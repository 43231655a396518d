#pragma once

// From what the user typed to the command that yrun runs.

#include <string>

#include "slurm/request.hpp"

namespace yoke::launcher {

/// yrun's own options, and srun's command line without them.
struct Invocation {
  slurm::SrunCommand srun;
  slurm::StageSettings settings;
  bool dry_run = false;
  int max_restarts = 0;
};

/// Throws std::invalid_argument for bad options, and for programs that yrun cannot start.
Invocation parse_invocation(const Words& arguments, const slurm::TakesValue& srun_takes_value);

struct Launch {
  Words before_stage;  ///< srun and its options
  slurm::StageSettings settings;
  Words program;
  bool staged = true;
  Words notes;
};

Launch launch_with_slurm(const Invocation& invocation, const Environment& environment, const slurm::Site& site);
Launch launch_locally(const Invocation& invocation);

/// The whole command, for the given attempt.
Words command_of(const Launch& launch, const std::string& stage, int restart);

}  // namespace yoke::launcher
