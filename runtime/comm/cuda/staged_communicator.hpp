#pragma once

#include <memory>

#include "runtime/health/pulse.hpp"
#include "yoke/communicator.hpp"

namespace yoke::comm::cuda {

/// Serves one kind of memory with a communicator for the other, by copying there and back. Nothing overlaps.
std::unique_ptr<Communicator> staged(Communicator& inner, bool inner_is_on_device, int size, health::Pulse& pulse);

}  // namespace yoke::comm::cuda
