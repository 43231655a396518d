#pragma once

// Slurm's fence works only among all the tasks of a job step. So in a fan-out on several nodes, the
// tasks that start no ranks stay alive as followers. The first task of each node is the leader, and
// signals its followers to join each fence.

#include <memory>
#include <vector>

#include "rendezvous/exchange.hpp"

namespace yoke::launcher {

/// All tasks must call this. The leader gets an exchange that also signals its followers. A
/// follower gets null, and only after the leader has handed over or ended. `neighbours` are the ids
/// of this node's tasks, with the leader first.
std::unique_ptr<rendezvous::Exchange> lead_or_follow(std::unique_ptr<rendezvous::Exchange> exchange,
                                                     int task, const std::vector<int>& neighbours);

}  // namespace yoke::launcher
