#pragma once

#include <variant>

#include "trainer/kernels/calls.hpp"

namespace yoke::trainer::kernels {

enum class NumberType { fp32, bf16, fp16 };

using Call =
    std::variant<Statistics, Normalise, GradientSums, InputGradient, MaxPool, MaxPoolGradient,
                 Depthwise, DepthwiseWeightGradient, Winograd, WinogradWeightGradient, Images>;

/// The fused kernels of one device, for one type of number.
class Backend {
 public:
  virtual ~Backend() = default;

  /// On a GPU, it only queues the kernel on the current stream, so a CUDA graph can capture it.
  virtual void run(const Call& call) = 0;

  /// On a GPU, it pays to pad channels, to save launches, and to use a second stream.
  [[nodiscard]] virtual bool is_gpu() const = 0;
};

}  // namespace yoke::trainer::kernels
