#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"

namespace yoke::step {

/// Sends `out` to a peer and receives `in` from it, in order with the current stream. Both are
/// contiguous, and either may be undefined.
void exchange(comm::Group& group, int peer, const at::Tensor& out, const at::Tensor& in);

}  // namespace yoke::step
