#pragma once

#include "launcher/stage/step_info.hpp"
#include "launcher/stage/supervisor.hpp"

namespace yoke::launcher {

/// Plans the ranks of one node. Returns the binding of each rank, and the variables to add to
/// `environment`. If `only` is not negative, the result holds only that local rank.
///
/// It prints the node's warnings if the result includes local rank 0, and the placements if the
/// settings are verbose.
std::vector<Rank> assign(const slurm::Layout& layout, int node, int only, const StepInfo& step_info,
                         const slurm::StageSettings& settings, const Environment& environment);

}  // namespace yoke::launcher
