#pragma once

#include <memory>

#include "runtime/torch/step/reducer.hpp"

namespace yoke::data_parallel {

/// All-reduces gradients whatever the backward pass reaches, and however often. It does what DDP's
/// find_unused_parameters does, and more. After each all-reduce the hosts compare what happened, in
/// one small message:
///
/// - A parameter that has a gradient on no rank has none afterwards, so optimizers pass it over as
///   they would in one process.
/// - A gradient that missed its bucket, or has none because it was frozen, goes in a second
///   all-reduce.
/// - The buckets are then rearranged, so that the same gradient does not hold up others again.
class DynamicReducer {
 public:
  /// Collective. No tensor may be listed twice.
  DynamicReducer(World& world, std::vector<at::Tensor> parameters, bool compress);

  /// Collective, and the same as Reducer::arm().
  void arm(double weight);
  /// Collective. Throws std::logic_error unless all ranks are at the same `batch`.
  void finish(std::int64_t batch);
  void clear();
  [[nodiscard]] bool has_local_gradients() const { return reducer_->has_local_gradients(); }

  /// Returns the bytes of one all-reduce, as they travel.
  [[nodiscard]] std::int64_t bytes() const;

  // The rest is for CUDA graphs.

  /// Makes the buckets and the hooks anew. Autograd then runs the hooks on the current stream.
  void rebuild();
  /// Returns a number that grows whenever the buckets have moved, or are about to.
  [[nodiscard]] std::int64_t layout_version() const {
    return earlier_layouts_ + reducer_->layout_version();
  }
  /// Stands in for finish() in a capture, where the hosts cannot compare. The backward pass must
  /// reach what the last ones did, and those must have left the layout alone.
  void finish_captured() { reducer_->finish(); }
  /// Returns which parameters have a gradient now.
  [[nodiscard]] std::vector<bool> have_gradients() const;
  /// Follows a replay, and gives the `used` parameters their gradients.
  void expose_gradients(const std::vector<bool>& used);

 private:
  class Findings;

  [[nodiscard]] Findings own_findings() const;
  void all_reduce_late(const Findings& findings);

  World& world_;
  std::vector<at::Tensor> parameters_;
  bool compress_;
  std::vector<std::uint8_t> bucketed_;  ///< It says which parameters have a place in a bucket.
  std::vector<std::size_t> members_;    ///< These are their indexes.
  std::unique_ptr<step::Reducer> reducer_;
  std::int64_t earlier_layouts_ = 0;
  double weight_ = 1;
};

}  // namespace yoke::data_parallel
