#pragma once

#include <memory>

#include "runtime/comm/ucx_transport.hpp"
#include "runtime/health/pulse.hpp"
#include "yoke/communicator.hpp"

namespace yoke::comm {

/// Collectives on host memory. A wait spins briefly before it sleeps if `may_spin`, which is only right when no other
/// rank needs this one's cores.
std::unique_ptr<Communicator> ucx_communicator(std::unique_ptr<UcxTransport> transport, int rank, int size,
                                               bool may_spin, health::Pulse& pulse);

}  // namespace yoke::comm
