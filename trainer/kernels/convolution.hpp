#pragma once

// The ways to convolve besides at::conv2d(). Both tensors must have the same type.

#include "trainer/kernels/second_stream.hpp"

namespace yoke::trainer::kernels {

/// The pairs are for the height and the width.
struct Convolution {
  std::array<std::int64_t, 2> stride, padding, dilation;
  std::int64_t groups;
};

/// Returns whether the depthwise kernel computes this convolution of so many channels.
bool is_depthwise(const Convolution& conv, std::int64_t channels, at::IntArrayRef weight);

/// Returns the same of the Winograd kernel. It leaves out filters that a CPU's cache cannot hold.
bool suits_winograd(const Convolution& conv, std::int64_t channels, at::IntArrayRef weight);

/// Convolves with one of those two kernels, or with the library's if `own` is null. If there is a
/// `stream`, the weight's gradient is computed on that, as nothing in the backward pass needs it.
at::Tensor convolve_apart(const at::Tensor& input, const at::Tensor& filters,
                          const Convolution& conv, Backend* own,
                          std::shared_ptr<SecondStream> stream);

/// Returns whether a convolution has too few input channels for the tensor cores.
bool is_first_layer(const Convolution& conv, std::int64_t channels);

/// Convolves over eight channels, most of them zeros. With a stride of 2, two neighbouring pixels
/// of four channels each make the eight, which halves the work.
at::Tensor convolve_padded(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           const Convolution& conv);

}  // namespace yoke::trainer::kernels
