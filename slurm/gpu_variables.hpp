#pragma once

#include "slurm/rank_variables.hpp"

namespace yoke::slurm {

/// Returns the variables that tell a rank which GPUs it sees, and which of them are its own.
Environment gpu_variables(const RankDescription& rank, const StageSettings& settings,
                          const Environment& environment);

}  // namespace yoke::slurm
