#pragma once

#include "rendezvous/exchange.hpp"

namespace yoke::rendezvous {

/// Lists the ranks on each node, in the order of their local ranks.
using RanksByNode = std::vector<std::vector<int>>;

/// Starts a PMIx server that presents the ranks of a fan-out as one job. Their fences reach the
/// other nodes' servers through `relay`, which may be null if there is one node. The server runs
/// until the process ends, and leaves no file behind.
void start_pmix_server(const RanksByNode& nodes, int node, Exchange* relay);

/// Returns the variables through which a rank finds that server.
Environment pmix_variables(int rank);

/// Returns whether any rank has connected to that server.
bool pmix_is_used();

/// Returns whether a fence is waiting for other nodes.
bool relay_is_busy();

}  // namespace yoke::rendezvous
