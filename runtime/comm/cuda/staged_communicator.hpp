#pragma once

#include <memory>

#include "runtime/comm/group.hpp"
#include "runtime/comm/progress.hpp"

namespace yoke::comm::cuda {

/// Returns a communicator for GPU memory on top of one for host memory, or the reverse. It copies
/// through a staging buffer, so communication does not overlap with computation.
std::unique_ptr<Group> staged(Group& inner, bool inner_is_on_device, ProgressCounters& counters);

}  // namespace yoke::comm::cuda
