#pragma once

// Depthwise 3x3 convolution. The tiling's rows are strips of neighbouring pixels in a line of the
// result. A thread loads each value that its strip needs once, and keeps the filter in registers.

#include "trainer/kernels/cuda/tile.cuh"
#include "trainer/kernels/formulas.hpp"

namespace yoke::trainer::kernels::cuda {

/// Finds a strip in the result, whose size is given.
struct Strip {
  int image, row, column, first_pixel, pixels;

  Strip(int number, int height, int width) {
    const int in_line = (width + strip - 1) / strip, line = number / in_line;
    image = line / height;
    row = line % height;
    column = number % in_line * strip;
    first_pixel = line * width + column;
    pixels = width - column;
  }
};

/// Calls `use(pixel, tap, values)` for each pixel of a strip, and each tap that reaches it. Both
/// numbers are constants once the loops are unrolled.
template <class V, int stride, int dilation, bool transposed, class Use>
void each_tap(const Tile<V::width>& tile, const Windows& w, const void* source, const Strip& at,
              Use use) {
  constexpr bool spreads = transposed && stride == 2;
  constexpr int span = spreads ? strip / 2 + 1 : (strip - 1) * stride + 2 * dilation + 1;
  const int height = transposed ? w.out_height : w.height;
  const int width = transposed ? w.out_width : w.width;
  const int first = spreads ? at.column / 2 : at.column * stride - dilation;
  UNROLLED(down, 3) {
    const int row = source_of_tap(at.row, down, height, stride, dilation, transposed);
    V loaded[span] = {};
    UNROLLED(i, span) {
      if (row >= 0 && first + i >= 0 && first + i < width) {
        loaded[i] = V::load(source, tile.vector((at.image * height + row) * width + first + i));
      }
    }
    UNROLLED(pixel, strip) {
      UNROLLED(across, 3) {
        if (spreads && (pixel + 1 - across) % 2 != 0) continue;
        const int reach = (transposed ? 2 - across : across) * dilation;
        const int i = spreads ? (pixel + 1 - across) / 2 : pixel * stride + reach;
        use(pixel, 3 * down + across, loaded[i].unpack());
      }
    }
  }
}

template <class V, bool transposed, class Use>
void each_tap(const Tile<V::width>& tile, const Windows& w, const void* source, const Strip& at,
              Use use) {
  if (w.stride == 2) {
    each_tap<V, 2, 1, transposed>(tile, w, source, at, use);
  } else if (w.dilation == 2) {
    each_tap<V, 1, 2, transposed>(tile, w, source, at, use);
  } else {
    each_tap<V, 1, 1, transposed>(tile, w, source, at, use);
  }
}

template <class V>
void run(const Depthwise& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const auto& w = call.windows;
  Floats<width> filter[9];
  UNROLLED(i, 9 * width) {
    filter[i % 9].at[i / 9] = load_one<typename V::Type>(call.weight, tile.channel() * 9 + i);
  }
  tile.each_row([&](int number) {
    const Strip at(number, call.transposed ? w.height : w.out_height,
                   call.transposed ? w.width : w.out_width);
    Floats<width> sums[strip] = {};
    const auto add = [&](int pixel, int tap, const Floats<width>& values) {
      UNROLLED(i, width) sums[pixel].at[i] += values.at[i] * filter[tap].at[i];
    };
    if (call.transposed) {
      each_tap<V, true>(tile, w, call.from, at, add);
    } else {
      each_tap<V, false>(tile, w, call.from, at, add);
    }
    UNROLLED(pixel, strip) {
      if (pixel < at.pixels) V::store(call.to, tile.vector(at.first_pixel + pixel), sums[pixel]);
    }
  });
}

template <class V>
void run(const DepthwiseWeightGradient& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const auto& w = call.windows;
  Floats<width> sums[9] = {};
  tile.each_row([&](int number) {
    const Strip at(number, w.out_height, w.out_width);
    Floats<width> gradients[strip] = {};
    UNROLLED(pixel, strip) {
      if (pixel >= at.pixels) continue;
      gradients[pixel] = V::load(call.gradient, tile.vector(at.first_pixel + pixel)).unpack();
    }
    each_tap<V, false>(tile, w, call.x, at, [&](int pixel, int tap, const Floats<width>& values) {
      UNROLLED(i, width) sums[tap].at[i] += values.at[i] * gradients[pixel].at[i];
    });
  });
  tile.sum_channels(sums, [&](int c, const float* totals) {
    UNROLLED(tap, 9) store_one<typename V::Type>(call.for_weight, c * 9 + tap, totals[tap]);
  });
}

}  // namespace yoke::trainer::kernels::cuda
