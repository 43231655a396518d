#pragma once

// Slurm's fence works only among all of a step's tasks. So in a fan-out on several nodes, the tasks that start no ranks
// stay, and join each fence that their node's leader calls them to.

#include <memory>
#include <vector>

#include "launcher/stage/exchange.hpp"

namespace yoke::launcher {

/// Collective. Returns the leader's exchange, which calls its followers. In a follower it returns null, and only once
/// the leader has handed over or ended. `neighbours` are the ids of this node's tasks, the leader's first.
std::unique_ptr<Exchange> lead_or_follow(std::unique_ptr<Exchange> exchange, int task,
                                         const std::vector<int>& neighbours);

}  // namespace yoke::launcher
