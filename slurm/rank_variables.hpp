#pragma once

#include <string>
#include <vector>

#include "slurm/layout.hpp"
#include "topology/plan.hpp"

namespace yoke::slurm {

/// Holds the name of the job step in which a process was placed. A process without this variable is
/// not yet a rank.
inline constexpr auto placed_variable = "YOKE_PLACED";

/// Lists each rank's host and GPU as "HOST GPU,...", so that an error can name a rank that never
/// joins. It is not set in very large jobs.
inline constexpr auto roster_variable = "YOKE_ROSTER";

/// Holds "ADDRESS SECRET", with which ranks that have no PMIx meet on the job step's first node.
inline constexpr auto gate_variable = "YOKE_GATE";

/// Holds the address of the rendezvous for programs that use PyTorch's env:// method.
struct Rendezvous {
  std::vector<std::string> addresses;  ///< There is one for each node. Only TF_CONFIG needs them.
  std::string master;
  int port = 0;
  std::string gate{};  ///< This is the value of gate_variable, if the ranks need one.
};

struct RankDescription {
  const Layout& layout;
  int node = 0;
  int local_rank = 0;
  const std::vector<Gpu>& own_gpus;  ///< This task sees these GPUs.
  const topology::Placement& placement;
  const Rendezvous& rendezvous;
  bool amd = false;  ///< The node's GPUs are AMD's.
};

/// Returns the variables to add to a task's `environment` to make it a rank.
Environment rank_variables(const RankDescription& rank, const StageSettings& settings,
                           const Environment& environment);

/// Returns the names that rank_variables() sets, other than Slurm's and CUDA's.
Words rank_variable_names();

/// Returns the user's MASTER_PORT, or throws std::invalid_argument if it is not a port. If it is
/// unset, returns a port below the ephemeral range that differs between nearby jobs, job steps and
/// restarts.
int master_port(const Environment& environment, int restart);

}  // namespace yoke::slurm
