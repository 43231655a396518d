#pragma once

// A backend's kernels as differentiable functions of tensors. Activations must have the backend's
// type and meet the conditions of calls.hpp, except that any strides will do.

#include "trainer/kernels/batch_norm.hpp"
#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer::kernels {

/// Returns the tensor in the layout and alignment that kernels need. An undefined one stays so.
at::Tensor dense(const at::Tensor& x);

/// Returns null for an undefined tensor.
template <class T = void>
T* address(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

/// Returns activation(batch_norm(x) + skip) twice, in the same memory. If two layers each read one
/// of them, the kernel adds their gradients as it loads them. Only training has a backward pass.
Tensors fused_batch_norm(Backend& backend, const at::Tensor& input, const BatchNormState& layer,
                         bool training, const at::Tensor& added, Activation activation);

/// Returns activation(x + bias), and may write it over x.
at::Tensor fused_bias(Backend& backend, const at::Tensor& input, const at::Tensor& bias,
                      Activation activation);

struct Pooling {
  std::int64_t kernel, stride, padding;
  bool ceil_mode;
};

at::Tensor fused_max_pool(Backend& backend, const at::Tensor& input, Pooling pooling);

}  // namespace yoke::trainer::kernels
