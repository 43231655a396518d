#pragma once

// These functions turn what the user typed into the command that yrun runs.

#include <string>

#include "slurm/request.hpp"

namespace yoke::launcher {

/// Holds yrun's own options, and srun's command line without them.
struct Invocation {
  slurm::SrunCommand srun;
  slurm::StageSettings settings;
  bool dry_run = false;
  int max_restarts = 0;
  int min_nodes = 0;   ///< With 0, a lost node is not left out.
  std::string name;    ///< This is the program's name, as the user typed it.
  Words step_options;  ///< The plugin takes these of yrun's own options too.
};

/// Throws std::invalid_argument for bad options.
Invocation parse_invocation(const Words& arguments, const Environment& environment,
                            const slurm::TakesValue& srun_takes_value);

struct Launch {
  Words before_stage;  ///< This holds srun and its options, and is empty for a local launch.
  slurm::StageSettings settings;
  Words program;
  bool staged = true;
  Words notes;
  bool guarded = false;  ///< The tasks start in a container, which may lack yoke-stage.
};

Launch launch_with_slurm(const Invocation& invocation, const Environment& environment,
                         const slurm::Site& site);
Launch launch_locally(const Invocation& invocation);

/// Returns the whole command. `restart` is 0 for the first attempt.
Words command_of(const Launch& launch, const std::string& stage, int restart);

}  // namespace yoke::launcher
