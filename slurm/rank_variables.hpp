#pragma once

#include <string>
#include <vector>

#include "slurm/layout.hpp"
#include "topology/plan.hpp"

namespace yoke::slurm {

/// Holds the name of the step in which a process was placed. A process without it is not yet a rank.
inline constexpr auto placed_variable = "YOKE_PLACED";

/// Where each rank is, as "HOST GPU,...", so that one that never joins can be named. Unset in very large jobs.
inline constexpr auto roster_variable = "YOKE_ROSTER";

/// Where the ranks of env:// programs meet.
struct Rendezvous {
  std::vector<std::string> addresses;  ///< of each node; only TF_CONFIG needs more than `master`
  std::string master;
  int port = 0;
};

struct RankDescription {
  const Layout& layout;
  int node = 0;
  int local_rank = 0;
  const std::vector<Gpu>& own_gpus;  ///< those that this task sees
  const topology::Placement& placement;
  const Rendezvous& rendezvous;
};

/// The variables to add to a task's `environment` to make it a rank.
Environment rank_variables(const RankDescription& rank, const StageSettings& settings, const Environment& environment);

/// The names that rank_variables sets, other than Slurm's and CUDA's.
Words rank_variable_names();

/// The user's MASTER_PORT, or else a port below the ephemeral range that differs between nearby jobs, steps and
/// restarts. Throws std::invalid_argument if the user's is not a port.
int master_port(const Environment& environment, int restart);

}  // namespace yoke::slurm
