#pragma once

#include "runtime/comm/group.hpp"
#include "runtime/torch/step/flat_tensors.hpp"

namespace yoke::step {

/// Combines the ranks' updates as Adasum does (Maleki et al. 2021). For each layer, two updates
/// give
///
///     (1 - a.b / 2a.a) a + (1 - a.b / 2b.b) b
///
/// which is their sum if they are orthogonal, and their mean if they are equal. More ranks pair off
/// up a tree, the same as that of the UCX all-reduce. Nothing here waits for the device.
class Adasum {
 public:
  /// Each view of `updates` is a layer.
  Adasum(comm::Group& group, const FlatTensors& updates);

  /// Collective: replaces the updates with their combination, which is the same on all ranks.
  void reduce() const;

 private:
  /// Holds some blocks of the updates, and the layer of each.
  struct Part {
    at::Tensor blocks, layers;
  };

  [[nodiscard]] at::Tensor dot_products(const at::Tensor& a, const at::Tensor& b,
                                        const at::Tensor& layers) const;
  void halve_and_double(int position, int count, int pairs) const;

  comm::Group& group_;
  std::int64_t layer_count_;
  Part whole_;
};

}  // namespace yoke::step
