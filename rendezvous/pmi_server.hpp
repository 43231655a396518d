#pragma once

#include "rendezvous/pmix_server.hpp"

namespace yoke::rendezvous {

/// Serves the PMI-1 wire protocol, as MPICH speaks it, to the ranks of a fan-out. `sockets` holds a
/// connection to each of this node's ranks. Their barriers reach the other nodes' servers through
/// `relay`, which may be null if there is one node. The server runs until the process ends.
void start_pmi_server(const RanksByNode& nodes, std::vector<Descriptor> sockets, Exchange* relay);

}  // namespace yoke::rendezvous
