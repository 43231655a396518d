#pragma once

#include "launcher/stage/supervisor.hpp"
#include "launcher/stage/survey.hpp"

namespace yoke::launcher {

/// Plans the ranks of one node, and says what each needs: its binding, and the variables to add to `environment`.
/// Prints warnings, and placements if asked to, for `only` that local rank; or for all if it is negative.
std::vector<Rank> assign(const slurm::Layout& layout, int node, int only, const Survey& survey,
                         const slurm::StageSettings& settings, const Environment& environment);

}  // namespace yoke::launcher
