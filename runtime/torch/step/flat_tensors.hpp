#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace yoke::step {

/// One buffer of zeros, with a view in the shape and the memory layout of each of some tensors.
class FlatTensors {
 public:
  /// Each view begins at a multiple of this many elements, so no block holds parts of two.
  static constexpr std::int64_t block = 64;

  /// The tensors must be dense. The buffer's blocks divide evenly into `parts`.
  FlatTensors(const std::vector<at::Tensor>& like, const at::TensorOptions& options,
              std::int64_t parts = 1);

  /// An undefined tensor counts as zeros.
  void copy_from(const std::vector<at::Tensor>& tensors) const;
  void copy_to(const std::vector<at::Tensor>& tensors) const;

  [[nodiscard]] const at::Tensor& flat() const { return flat_; }
  [[nodiscard]] const std::vector<at::Tensor>& views() const { return views_; }

 private:
  at::Tensor flat_;
  std::vector<at::Tensor> views_;
};

/// Returns each parameter's grad(), which may be undefined.
std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& parameters);

}  // namespace yoke::step
