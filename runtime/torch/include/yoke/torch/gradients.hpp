#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "yoke/world.hpp"

namespace yoke {

class Buckets;

/// A bucketed gradient all-reduce that overlaps with the backward pass, as in DDP's Reducer. It
/// sums the gradients of all ranks and does not average them.
///
///     for (each micro-batch but the last) loss(micro-batch).backward();
///     sum.arm();
///     loss(last micro-batch).backward();
///     sum.finish();
///     optimizer.step(...);
///     sum.clear();
///
/// A rank with no samples skips the backward passes, but makes all the other calls. A missing
/// gradient counts as zero, and a backward pass may reach each parameter only once. The class does
/// no work on the host that a CUDA graph would miss, so it can be captured. DataParallel does not
/// have these limits, but it does not promise that it can be captured.
class GradientSum {
 public:
  /// With `compress`, gradients are all-reduced as bfloat16.
  GradientSum(World& world, std::vector<at::Tensor> parameters, bool compress = false);
  ~GradientSum();

  /// Collective. Marks the next backward pass as the last of the training step, so that it
  /// all-reduces the gradients.
  void arm();
  /// Collective. Completes the all-reduce. Afterwards each parameter's grad() is the sum over all
  /// ranks.
  void finish();
  void clear();

 private:
  std::unique_ptr<Buckets> buckets_;
};

}  // namespace yoke
