#pragma once

// torchrun and accelerate launch start a node's workers themselves. So yoke starts such a launcher
// as the only rank of its node, with all the node's GPUs and cores, and tells it about the others.

#include "slurm/layout.hpp"
#include "slurm/rank_variables.hpp"

namespace yoke::slurm {

/// Adapts the settings to the wrappers and the launcher in a command, and returns warnings for the
/// user. Throws std::invalid_argument for a launcher that cannot run in a job step.
Words settle_launcher(StageSettings& settings, const Words& program,
                      const Environment& environment);

/// Returns the command with the options that its launcher cannot take from the environment. Call it
/// before settle_launcher(), which otherwise warns that they are missing.
Words with_launcher_options(const Words& program);

/// Returns the variables from which torchrun takes the defaults of its options.
Environment launcher_variables(const RankDescription& rank, const StageSettings& settings);

}  // namespace yoke::slurm
