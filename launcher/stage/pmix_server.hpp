#pragma once

#include "launcher/stage/exchange.hpp"
#include "slurm/layout.hpp"

namespace yoke::launcher {

/// Starts a PMIx server that shows the ranks of a fan-out one job. Their fences reach the other nodes' servers through
/// `relay`, which may be null if there is one node. It serves until the process ends, and leaves no file behind.
void start_pmix_server(const slurm::Layout& layout, int node, Exchange* relay);

/// The variables that lead a rank to that server.
Environment pmix_variables(int rank);

/// Whether any rank has connected.
bool pmix_is_used();

/// Whether a fence is waiting for other nodes.
bool relay_is_busy();

}  // namespace yoke::launcher
