#pragma once

// These kernels replace SELU and max pooling, on which LibTorch spends a quarter of sepcnn's time
// on a CPU. Its SELU is exact to the last bit, and its pooling stores an eight-byte index for each
// value. T is float, or std::uint16_t for the bits of a bfloat16.

#include <cstdint>

namespace yoke::trainer::cpu {

/// Returns whether this CPU can run the kernels.
bool has_kernels();

inline constexpr std::int64_t lanes = 8;
inline constexpr double selu_alpha = 1.6732632423543772, selu_scale = 1.0507009873554805;

/// Applies SELU in place, accurate to a few units in the last place. `count` must be a multiple of
/// `lanes`.
template <class T>
void selu(T* values, std::int64_t count);

/// The shape of a batch in channels-last order. `channels` must be a multiple of `lanes`.
struct Images {
  std::int64_t count = 0, height = 0, width = 0, channels = 0;
};

/// Writes the maximum of each 2x2 window to `output`, and its position, 0 to 3, to `argmax`. An odd
/// last row or column is left out.
template <class T>
void max_pool(Images shape, const T* images, T* output, std::uint8_t* argmax);

/// Computes the backward pass of max_pool(). It writes every element of `input_gradient`.
template <class T>
void max_pool_gradient(Images shape, const T* output_gradient, const std::uint8_t* argmax,
                       T* input_gradient);

}  // namespace yoke::trainer::cpu
