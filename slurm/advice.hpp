#pragma once

// The warning at a job's start and the verdict at its end both take their advice from here.

#include <optional>
#include <string>

#include "slurm/site.hpp"

namespace yoke::slurm {

/// Says how a job step that is short of cores can get more, as in "ask for --cpus-per-gpu=4".
/// `environment` is a task's or a rank's, and `node` is what its node offers, if that is known.
///
/// The option is one that Slurm accepts beside the job's others, and the number fits on the node.
/// A job step is first offered its GPUs' share of the node, and then twice what it has.
std::string advise_more_cores(const Environment& environment,
                              const std::optional<NodeResources>& node);

}  // namespace yoke::slurm
