#pragma once

#include "trainer/kernels/convolution.hpp"
#include "trainer/kernels/fused.hpp"
#include "trainer/kernels/pass_weights.hpp"
#include "trainer/kernels/survey.hpp"

namespace yoke::trainer::kernels {

/// Runs the layers of one forward pass that have fused kernels. It takes a kernel if the set has it
/// and the tensors suit it, and otherwise makes the library's calls. Results may have any strides.
class Layers {
 public:
  explicit Layers(const KernelSet& kernels) : kernels_(kernels), weights_(kernels) {}

  /// Returns activation(max_pool(conv(x) + bias)). The bias may be undefined.
  at::Tensor conv(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                  const Convolution& conv, std::optional<Pooling> pooling = {},
                  Activation activation = Activation::none);

  at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                    Activation activation);

  /// Returns activation(batch_norm(x) + skip). The skip may be undefined.
  at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& layer, bool training,
                        const BatchNormSync& sync, const at::Tensor& skip, Activation activation);

  at::Tensor max_pool(const at::Tensor& x, Pooling pooling);

  /// Returns activation(x + bias), and may write it over x.
  at::Tensor add_bias(const at::Tensor& x, const at::Tensor& bias, Activation activation);

  /// Returns the twin of the last batch norm's result if `x` is that result, but only once.
  at::Tensor twin_or(const at::Tensor& x);

 private:
  at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                      const Convolution& conv);
  at::Tensor cast_or(const at::Tensor& parameter);
  [[nodiscard]] bool suits(const at::Tensor& x) const;
  [[nodiscard]] bool fuses_bias(const at::Tensor& bias, Activation activation) const;
  [[nodiscard]] bool takes(Kernel kernel, const std::function<Site()>& site) const;

  const KernelSet& kernels_;
  PassWeights weights_;
  Tensors last_norm_;
  std::int64_t last_norm_version_ = 0;
};

}  // namespace yoke::trainer::kernels
