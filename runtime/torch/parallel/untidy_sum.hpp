#pragma once

#include <memory>

#include "runtime/torch/buckets.hpp"

namespace yoke::parallel {

/// Sums gradients whatever the backward pass reaches, and however often. After each sum the ranks' hosts compare what
/// happened, in one small message:
///
/// - A parameter with a gradient on no rank has none afterwards, so that optimizers pass it over as in one process.
/// - What missed its bucket, or has none as it was frozen, goes in a second sum.
/// - The buckets are then rearranged, so that the same thing holds up no other gradient again.
class UntidySum {
 public:
  /// Collective. No tensor may be there twice.
  UntidySum(World& world, std::vector<at::Tensor> parameters, bool compress);

  /// As in Buckets.
  void arm(double weight);
  /// Throws std::logic_error unless all ranks are at the same `batch`.
  void finish(std::int64_t batch);
  [[nodiscard]] bool has_unsummed() const { return buckets_->has_unsummed(); }

  /// Of one sum, as it travels.
  [[nodiscard]] std::int64_t bytes() const;

 private:
  class Findings;

  void regroup();
  [[nodiscard]] Findings own_findings() const;
  void sum_late(const Findings& findings);

  World& world_;
  std::vector<at::Tensor> parameters_;
  bool compress_;
  std::vector<std::uint8_t> bucketed_;  ///< for each parameter
  std::vector<std::size_t> members_;    ///< those that are
  std::unique_ptr<Buckets> buckets_;
  double weight_ = 1;
};

}  // namespace yoke::parallel
