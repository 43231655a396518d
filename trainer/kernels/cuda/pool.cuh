#pragma once

// Max pooling. It keeps a byte for the place of each maximum, where LibTorch keeps eight. The
// tiling's rows are the pixels that a kernel writes.

#include "trainer/kernels/cuda/tile.cuh"
#include "trainer/kernels/formulas.hpp"

namespace yoke::trainer::kernels::cuda {

template <int width>
struct alignas(width) Places {
  unsigned char at[width];
};

template <class V>
void run(const MaxPool& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const auto& w = call.windows;
  tile.each_row([&](int pixel) {
    const int line = pixel / w.out_width, out_column = pixel % w.out_width;
    const int image = line / w.out_height, out_row = line % w.out_height;
    const auto rows = inputs_of_window(w, out_row, w.height);
    const auto columns = inputs_of_window(w, out_column, w.width);
    Floats<width> best;
    int best_place[width];
    UNROLLED(i, width) {
      best.at[i] = __uint_as_float(0xff800000U);  // This is minus infinity.
      best_place[i] = place_in_window(w, rows.first, columns.first, out_row, out_column);
    }
    for (int row = rows.first; row < rows.end; ++row) {
      for (int column = columns.first; column < columns.end; ++column) {
        const int at = tile.vector((image * w.height + row) * w.width + column);
        const auto x = V::load(call.x, at).unpack();
        const int place = place_in_window(w, row, column, out_row, out_column);
        UNROLLED(i, width) {
          const bool wins = x.at[i] > best.at[i] || isnan(x.at[i]);
          best.at[i] = wins ? x.at[i] : best.at[i];
          best_place[i] = wins ? place : best_place[i];
        }
      }
    }
    Places<width> places;
    UNROLLED(i, width) places.at[i] = static_cast<unsigned char>(best_place[i]);
    V::store(call.y, tile.vector(pixel), best);
    reinterpret_cast<Places<width>*>(call.places)[tile.vector(pixel)] = places;
  });
}

/// Each input gathers from the windows that hold it, so nothing is zeroed first, or atomic.
template <class V>
void run(const MaxPoolGradient& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const auto& w = call.windows;
  tile.each_row([&](int pixel) {
    const int line = pixel / w.width, column = pixel % w.width;
    const int image = line / w.height, row = line % w.height;
    const auto rows = windows_of_input(w, row, w.out_height);
    const auto columns = windows_of_input(w, column, w.out_width);
    Floats<width> sum{};
    for (int out_row = rows.first; out_row < rows.end; ++out_row) {
      for (int out_column = columns.first; out_column < columns.end; ++out_column) {
        const int at = tile.vector((image * w.out_height + out_row) * w.out_width + out_column);
        const auto places = reinterpret_cast<const Places<width>*>(call.places)[at];
        const auto gradient = V::load(call.gradient, at).unpack();
        const int place = place_in_window(w, row, column, out_row, out_column);
        UNROLLED(i, width) sum.at[i] += places.at[i] == place ? gradient.at[i] : 0;
      }
    }
    V::store(call.for_x, tile.vector(pixel), sum);
  });
}

}  // namespace yoke::trainer::kernels::cuda
