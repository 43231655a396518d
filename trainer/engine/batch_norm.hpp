#pragma once

#include "trainer/engine/network.hpp"

namespace yoke::trainer {

struct BatchNorm {
  at::Tensor scale, shift, running_mean, running_variance;
  double epsilon = 0;
};

/// Where a channel has a single value, and so no variance, the running statistics stand in.
at::Tensor batch_norm(const at::Tensor& x, const BatchNorm& layer, const Pass& pass);

}  // namespace yoke::trainer
