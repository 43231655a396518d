#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "yoke/world.hpp"

namespace yoke {

class Buckets;

/// Sums the gradients of all ranks while the backward pass is still running.
///
///     for (each piece but the last) loss(piece).backward();
///     sum.arm();
///     loss(last piece).backward();
///     sum.finish();
///     optimizer.step(...);
///     sum.clear();
///
/// A rank with no samples skips the backward passes and nothing else. A parameter with no gradient counts as zero, and
/// a pass may reach each only once. It does nothing on the host that a CUDA graph would miss. DataParallel has neither
/// these limits nor that promise.
class GradientSum {
 public:
  /// With `compress`, gradients travel as bfloat16.
  GradientSum(World& world, std::vector<at::Tensor> parameters, bool compress = false);
  ~GradientSum();

  /// Collective: the next backward pass is the step's last.
  void arm();
  /// Collective: afterwards each parameter's grad() is the sum.
  void finish();
  void clear();

 private:
  std::unique_ptr<Buckets> buckets_;
};

}  // namespace yoke
