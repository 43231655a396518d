#pragma once

// A thread's place in a Tiling, and sums for each channel over the whole grid.

#include "trainer/kernels/cuda/numbers.cuh"
#include "trainer/kernels/cuda/tiling.hpp"

namespace yoke::trainer::kernels::cuda {

template <int width>
class Tile {
 public:
  explicit Tile(const Tiling& tiling)
      : tiling_(tiling),
        height_(block_threads / tiling.lanes),
        first_vector_(static_cast<int>(blockIdx.x) * tiling.lanes),
        vector_(first_vector_ + thread() % tiling.lanes),
        idle_(vector_ >= tiling.vectors || thread() >= height_ * tiling.lanes) {
    if (idle_) vector_ = 0;
  }

  /// Returns the first of this thread's channels.
  [[nodiscard]] int channel() const { return vector_ * width; }
  /// Returns the index of this thread's vector in a row.
  [[nodiscard]] int vector(int row) const { return row * tiling_.vectors + vector_; }

  template <class Use>
  void each_row(Use use) const {
    if (idle_) return;
    for (int row = first_row(); row < tiling_.rows; row += row_stride()) use(row);
  }

  /// Loads `depth` rows before it uses any, to keep enough bytes in flight. A kernel that goes
  /// `backwards` finds in the L2 cache what the kernel before it touched last.
  template <int depth, bool backwards, class Load, class Use>
  void each_row(Load load, Use use) const {
    if (idle_) return;
    const int rows = tiling_.rows, stride = row_stride();
    const auto row = [&](int i) { return backwards ? rows - 1 - i : i; };
    for (int i = first_row(); i < rows; i += depth * stride) {
      decltype(load(0)) loaded[depth] = {};
      UNROLLED(k, depth) {
        if (i + k * stride < rows) loaded[k] = load(row(i + k * stride));
      }
      UNROLLED(k, depth) {
        if (i + k * stride < rows) use(row(i + k * stride), loaded[k]);
      }
    }
  }

  /// Every thread must call it. Each block leaves its sums in the scratch, and the tile's last
  /// block to do so adds them in their order. It then calls `finish(channel, totals)`.
  template <int count, class Finish>
  void sum_channels(const Floats<width> (&sums)[count], Finish finish) const {
    constexpr int quads_of_lane = count * width / 4;
    __shared__ Quad shared[block_threads * quads_of_lane];
    __shared__ bool is_last;
    UNROLLED(i, count * width) {
      shared[thread() * quads_of_lane + i / 4].at[i % 4] = sums[i / width].at[i % width];
    }
    __syncthreads();
    const int quads = tiling_.lanes * quads_of_lane;
    add_rows(height_, quads, shared, [&](int i) { return shared[i]; });

    Quad* const partial = tiling_.scratch.partial_sums + blockIdx.x * gridDim.y * quads;
    if (thread() < quads) {
      partial[blockIdx.y * quads + thread()] = shared[thread()];
      __threadfence();
    }
    __syncthreads();
    if (thread() == 0) {
      is_last = atomicInc(tiling_.scratch.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
      __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    add_rows(static_cast<int>(gridDim.y), quads, shared,
             [&](int i) { return load_past_l1(partial + i); });

    const int lane = thread() / width;
    if (lane >= tiling_.lanes || first_vector_ + lane >= tiling_.vectors) return;
    float totals[count];
    UNROLLED(k, count) {
      const int i = (lane * count + k) * width + thread() % width;
      totals[k] = shared[i / 4].at[i % 4];
    }
    finish(first_vector_ * width + thread(), totals);
  }

 private:
  static int thread() { return static_cast<int>(threadIdx.x); }
  [[nodiscard]] int row_stride() const { return static_cast<int>(gridDim.y) * height_; }
  [[nodiscard]] int first_row() const {
    return static_cast<int>(blockIdx.y) * height_ + thread() / tiling_.lanes;
  }

  /// Adds `count` rows of so many quads, and leaves the sum at the start of `shared`. A thread
  /// writes only the place that it read first, so the rows may be in `shared` themselves.
  template <class Load>
  static void add_rows(int count, int quads, Quad* shared, Load load) {
    const int most_groups = block_threads / quads;
    const int groups = most_groups < count ? most_groups : count;
    const int group = thread() / quads, column = thread() % quads;
    Quad sum{};
    if (group < groups) {
#pragma unroll 8
      for (int row = group; row < count; row += groups) {
        const Quad next = load(row * quads + column);
        UNROLLED(i, 4) sum.at[i] += next.at[i];
      }
      shared[thread()] = sum;
    }
    __syncthreads();
    if (group == 0) {
      for (int other = 1; other < groups; ++other) {
        const Quad next = shared[other * quads + column];
        UNROLLED(i, 4) sum.at[i] += next.at[i];
      }
      shared[column] = sum;
    }
    __syncthreads();
  }

  Tiling tiling_;
  int height_, first_vector_, vector_;
  bool idle_;
};

}  // namespace yoke::trainer::kernels::cuda
