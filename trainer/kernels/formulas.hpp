#pragma once

// The scalar arithmetic that the CPU's and the GPU's kernels share.

#ifndef __CUDACC_RTC__
#include <cmath>
#endif

#include "trainer/kernels/calls.hpp"

namespace yoke::trainer::kernels {

constexpr float selu_scale = 1.0507009873554805F;
constexpr float selu_floor = 1.7580993408473766F;  ///< SELU tends to minus this.

/// An Affine is x * scale + shift in each channel.
struct Line {
  float scale, shift;
};

inline float inverse_deviation(const Affine& affine, int channel) {
  return 1 / sqrtf(affine.variance[channel] + affine.epsilon);
}

/// The backward pass computes the output again, so this must round alike wherever it is inlined.
inline Line forward_line(const Affine& affine, int channel) {
  if (affine.weight == nullptr) return {1, affine.bias[channel]};
  const float scale = affine.weight[channel] * inverse_deviation(affine, channel);
  return {scale, fmaf(-affine.mean[channel], scale, affine.bias[channel])};
}

/// Returns the part of the input's gradient that comes through the batch's statistics.
inline Line statistics_line(const InputGradient& call, int channel) {
  const auto& affine = call.affine;
  const float factor = -forward_line(affine, channel).scale / static_cast<float>(call.rows.count);
  const float scale = factor * inverse_deviation(affine, channel) * call.for_weight[channel];
  return {scale, factor * call.for_bias[channel] - scale * affine.mean[channel]};
}

/// `sum` and `squares` are of the differences from `pivot`, the channel's first value. That keeps a
/// large mean from swamping the variance.
inline void store_statistics(const Statistics& call, int channel, float pivot, float sum,
                             float squares) {
  const auto count = static_cast<float>(call.rows.count);
  const float offset = sum / count;
  const float spread = squares / count - offset * offset;
  const float mean = call.mean[channel] = pivot + offset;
  const float variance = call.variance[channel] = spread < 0 ? 0 : spread;
  const float unbiased = variance * count / (count - 1);
  call.running_mean[channel] += call.momentum * (mean - call.running_mean[channel]);
  call.running_variance[channel] += call.momentum * (unbiased - call.running_variance[channel]);
}

/// `products` is the sum of the gradient times x's difference from the mean.
inline void store_gradient_sums(const GradientSums& call, int channel, float sum, float products) {
  call.for_bias[channel] = sum;
  if (call.for_weight == nullptr) return;
  call.for_weight[channel] = products * inverse_deviation(call.affine, channel);
}

/// It holds the positions from `first` up to, but without, `end`.
struct Range {
  int first, end;
};

/// Returns the inputs that a pooling window covers along a side of this length.
inline Range inputs_of_window(const Windows& windows, int window, int length) {
  const int first = window * windows.stride - windows.padding;
  const int end = first + windows.kernel;
  return {first < 0 ? 0 : first, end < length ? end : length};
}

/// Returns those of the `count` pooling windows along a side that cover an input.
inline Range windows_of_input(const Windows& windows, int input, int count) {
  const int padded = input + windows.padding;
  const int end = padded / windows.stride + 1;
  return {padded < windows.kernel ? 0 : (padded - windows.kernel) / windows.stride + 1,
          end < count ? end : count};
}

/// Returns the position of an input pixel in a pooling window.
inline int place_in_window(const Windows& windows, int row, int column, int out_row,
                           int out_column) {
  return (row + windows.padding - out_row * windows.stride) * windows.kernel + column +
         windows.padding - out_column * windows.stride;
}

/// Returns the row or column that a tap of a depthwise filter reads for `position`, or -1 if it
/// reads none of the `length` that there are.
inline int source_of_tap(int position, int tap, int length, int stride, int dilation,
                         bool transposed) {
  const int reach = (tap - 1) * dilation;
  if (transposed && (position - reach) % stride != 0) return -1;
  const int source = transposed ? (position - reach) / stride : position * stride + reach;
  return source >= 0 && source < length ? source : -1;
}

/// Returns the rows or columns that a cutout around `centre` blanks.
inline Range cutout_range(long centre, int length) {
  const int first = static_cast<int>(centre) - length / 4;
  const int end = static_cast<int>(centre) + length / 4;
  return {first < 0 ? 0 : first, end < length ? end : length};
}

}  // namespace yoke::trainer::kernels
