#pragma once

#include <chrono>

#include "base/process.hpp"
#include "launcher/watch/rank_state.hpp"

namespace yoke::watch {

struct Hang {
  Words lines;           ///< The first gives the finding, and the others say where the ranks are.
  std::string culprit;   ///< This names the rank or node that is waited for, if there is one.
  std::string identity;  ///< It is the same each time that a rank is slow in the same place.
};

/// Explains why a job step has stood still for `time`, from its ranks' snapshots. Returns nothing
/// if no rank is frozen or waits. `nodes` are the names of the job step's nodes.
std::optional<Hang> explain_hang(const Ranks& ranks, const Words& nodes,
                                 std::chrono::duration<double> time);

/// Returns text that names a rank whose last collective had another shape than the others', or "".
/// NCCL hangs on that, and Gloo aborts some other rank.
std::string describe_odd_shape(const Ranks& ranks);

std::string describe_silent_node(const std::string& node, std::chrono::duration<double> time);

/// Returns text such as "rank 3" or "ranks 0-2,4". A long list is cut short.
std::string list_of(const std::vector<int>& ranks);

}  // namespace yoke::watch
