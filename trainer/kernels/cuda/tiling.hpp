#pragma once

// How a kernel's work is spread over a GPU. The host and the kernels both read this file.

namespace yoke::trainer::kernels::cuda {

constexpr int block_threads = 256;
/// A block takes at most so many channels of a row, which in half precision fill a cache line.
constexpr int tile_channels = 64;
/// A depthwise kernel's thread makes so many neighbouring pixels, which share their loads.
constexpr int strip = 4;
/// A depthwise filter's gradient is the largest reduction, with a sum for each of its taps.
constexpr int most_sums = 9;

/// Sums are added four at a time.
struct alignas(16) Quad {
  float at[4];
};

/// Memory for a reduction over blocks. Kernels that may run at the same time must not share it.
struct Scratch {
  Quad* partial_sums;
  unsigned* arrivals;  ///< Each tile has a counter, which is zero before and after a kernel.
};

/// A block takes `lanes` vectors of each of its rows, so a thread keeps the same channels
/// throughout. blockIdx.x is the tile of channels, and blockIdx.y the share of the rows.
struct Tiling {
  int rows, vectors, lanes;
  Scratch scratch;
};

}  // namespace yoke::trainer::kernels::cuda

/// Names each kernel, with its arguments and the channels that a thread takes at a time. Eight are
/// for half precision only.
#define YOKE_NARROW_KERNELS(KERNEL)  \
  KERNEL(Statistics, 4)              \
  KERNEL(Normalise, 4)               \
  KERNEL(GradientSums, 4)            \
  KERNEL(InputGradient, 4)           \
  KERNEL(MaxPool, 4)                 \
  KERNEL(MaxPoolGradient, 4)         \
  KERNEL(Depthwise, 4)               \
  KERNEL(DepthwiseWeightGradient, 4) \
  KERNEL(Images, 4)
#define YOKE_WIDE_KERNELS(KERNEL) \
  KERNEL(Statistics, 8)           \
  KERNEL(Normalise, 8)            \
  KERNEL(GradientSums, 8)         \
  KERNEL(InputGradient, 8)        \
  KERNEL(MaxPool, 8)              \
  KERNEL(MaxPoolGradient, 8)
