#pragma once

// Two layers on which LibTorch spends a quarter of sepcnn's time on a CPU: its SELU is exact to the last bit, and its
// pooling keeps eight bytes of index for each value. These are for float, or for bfloat16 as its bits.

#include <cstdint>

namespace yoke::trainer::cpu {

/// Whether this CPU can run them.
bool has_kernels();

inline constexpr std::int64_t lanes = 8;
inline constexpr double selu_alpha = 1.6732632423543772, selu_scale = 1.0507009873554805;

/// In place, to within a few units in the last place. `count` is a multiple of `lanes`.
template <class T>
void selu(T* values, std::int64_t count);

/// Of images with channels last. The channels are a multiple of `lanes`.
struct Images {
  std::int64_t count = 0, height = 0, width = 0, channels = 0;
};

/// The largest of each 2x2 pixels, and which of the four it is. An odd last row or column is left out.
template <class T>
void max_pool(Images shape, const T* images, T* largest, std::uint8_t* which);

/// Writes all of `for_images`.
template <class T>
void max_pool_gradient(Images shape, const T* for_largest, const std::uint8_t* which, T* for_images);

}  // namespace yoke::trainer::cpu
