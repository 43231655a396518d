#pragma once

#include <ATen/core/Tensor.h>

#include "yoke/communicator.hpp"

namespace yoke::trainer {

struct BatchNormState {
  at::Tensor scale, shift, running_mean, running_variance;
  double epsilon = 0;
  double momentum = 0.1;
};

struct BatchNormSync {
  /// If it is set, the statistics are over the samples of all ranks, as with SyncBatchNorm. Every
  /// rank must then make the pass.
  Communicator* peers = nullptr;
  /// This rank has no samples, and makes the pass with one that must not count.
  bool stand_in = false;
};

/// Where a channel has a single value, and so no variance, the running statistics are used.
at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& layer, bool training,
                      const BatchNormSync& sync);

}  // namespace yoke::trainer
