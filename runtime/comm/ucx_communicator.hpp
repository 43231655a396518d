#pragma once

#include <memory>
#include <stop_token>

#include "runtime/comm/group.hpp"
#include "runtime/comm/progress.hpp"
#include "runtime/comm/ucx_transport.hpp"

namespace yoke::comm {

/// Returns a communicator for host memory. With `may_spin`, a wait spins briefly before it sleeps.
/// Set that only if no other rank needs this rank's cores. A request to `give_up` fails every wait.
std::unique_ptr<Group> ucx_communicator(std::unique_ptr<UcxTransport> transport, int rank, int size,
                                        bool may_spin, ProgressCounters& counters,
                                        std::stop_token give_up);

}  // namespace yoke::comm
