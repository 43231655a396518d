// 3x3 convolution by Winograd's F(2x2, 3x3), as in Lavin and Gray 2015, "Fast Algorithms for
// Convolutional Neural Networks". A CPU's direct convolution is bound by its multiplications, and
// this needs 16 for a tile of 2x2 pixels in place of 36:
//
//     tile = A' [(G filter G') * (B' patch B)] A
//
// Summed over the input channels, each of the 16 products is a matrix multiplication. Tiles are
// taken a block at a time, so that what is transformed stays in the cache.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

constexpr int block_tiles = 24;  ///< multiply() may go past the last tile, to a multiple of 6.

/// Holds 16 matrices. They are padded apart, or all would fall in the same sets of the cache.
class Matrices {
 public:
  Matrices(int rows, int columns) : step(rows * columns + 16), values_(16 * step) {}
  float* operator[](int point) { return values_.data() + point * step; }
  const float* operator[](int point) const { return values_.data() + point * step; }

  const int step;

 private:
  AlignedFloats values_;
};

/// Applies a linear map to the columns of a square, and then to its rows.
template <class T, int from, class Map>
HWY_INLINE auto map_both_ways(const std::array<T, from * from>& square, Map map) {
  constexpr int to = std::tuple_size_v<decltype(map(std::array<T, from>{}))>;
  std::array<std::array<T, from>, to> half;
  for (int column = 0; column < from; ++column) {
    std::array<T, from> line;
    for (int row = 0; row < from; ++row) line[row] = square[row * from + column];
    const auto mapped = map(line);
    for (int row = 0; row < to; ++row) half[row][column] = mapped[row];
  }
  std::array<T, to * to> result;
  for (int row = 0; row < to; ++row) {
    const auto mapped = map(half[row]);
    for (int column = 0; column < to; ++column) result[row * to + column] = mapped[column];
  }
  return result;
}

/// Transforms the square of this side around each tile of a tensor into 16 points. The map goes
/// down the columns for a whole line of tiles, which share them, and then along each tile's rows.
template <class V, int side, class Map>
class Spreader {
 public:
  Spreader(const Windows& w, const void* tensor, int channels, Map map)
      : w_(w), tensor_(tensor), channels_(channels), map_(map) {}

  /// Fills a row of each matrix for each tile.
  HWY_NOINLINE void spread(Range tiles, Matrices& matrices) {
    const int channels = channels_, band_row = band_row_, step = matrices.step;
    for (int tile = tiles.first; tile < tiles.end; ++tile) {
      if (tile / across_ != line_) map_columns(line_ = tile / across_);
      const float* from = band_.data() + tile % across_ * 2 * channels;
      float* to = matrices[0] + (tile - tiles.first) * channels;
      for (int row = 0; row < 4; ++row, from += band_row, to += 4 * step) {
        for (int c = 0; c < channels; c += V::lanes) {
          std::array<typename V::Floats, side> values;
          for (int i = 0; i < side; ++i) values[i] = V::floats(from + i * channels + c);
          const auto points = map_(values);
          for (int i = 0; i < 4; ++i) hn::StoreU(points[i], V::d, to + i * step + c);
        }
      }
    }
  }

 private:
  /// The band's columns that lie outside the image stay zero.
  void map_columns(int line) {
    constexpr int margin = side / 2 - 1;
    const int down = (w_.height + 1) / 2, length = w_.width * channels_, band_row = band_row_;
    const int top = line % down * 2 - margin, first = line / down * w_.height + top;
    std::array<bool, side> inside{};
    for (int i = 0; i < side; ++i) inside[i] = top + i >= 0 && top + i < w_.height;
    const void* tensor = tensor_;
    float* to = band_.data() + margin * channels_;
    for (int at = 0; at < length; at += V::lanes) {
      std::array<typename V::Floats, side> values;
      for (int i = 0; i < side; ++i) {
        values[i] = inside[i] ? V::load(tensor, (first + i) * length + at) : V::all(0);
      }
      const auto mapped = map_(values);
      for (int i = 0; i < 4; ++i) hn::StoreU(mapped[i], V::d, to + i * band_row + at);
    }
  }

  Windows w_;
  const void* tensor_;
  int channels_;
  Map map_;
  int across_ = (w_.width + 1) / 2, band_row_ = (2 * across_ + 2) * channels_, line_ = -1;
  AlignedFloats band_ = AlignedFloats(4 * band_row_);
};

template <class V>
auto patch_spreader(const Windows& w, const void* x, int channels) {
  const auto b = [](const std::array<typename V::Floats, 4>& d) {
    return std::array{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  };
  return Spreader<V, 4, decltype(b)>(w, x, channels, b);
}

/// A matrix whose element (row, k) is at `values[row * row_step + k * step]`.
struct Strided {
  const float* values;
  int row_step, step;
};

/// Computes c = a b, or adds that to c. It takes `height` rows and two vectors of columns at a
/// time.
template <class V, int height, bool adds>
HWY_NOINLINE void multiply(Strided a, const float* b, float* c, int rows, int depth, int columns) {
  for (int row = 0; row < rows; row += height) {
    for (int column = 0; column < columns; column += 2 * V::lanes) {
      float* const corner = c + row * columns + column;
      typename V::Floats sums[2 * height];
      for (int i = 0; i < 2 * height; ++i) {
        sums[i] = adds ? V::floats(corner + i / 2 * columns + i % 2 * V::lanes) : V::all(0);
      }
      const float *left = a.values + row * a.row_step, *right = b + column;
#pragma GCC unroll 2
      for (int k = 0; k < depth; ++k, left += a.step, right += columns) {
        const typename V::Floats pair[2] = {V::floats(right), V::floats(right + V::lanes)};
        for (int i = 0; i < 2 * height; ++i) {
          sums[i] = hn::MulAdd(V::all(left[i / 2 * a.row_step]), pair[i % 2], sums[i]);
        }
      }
      for (int i = 0; i < 2 * height; ++i) {
        hn::StoreU(sums[i], V::d, corner + i / 2 * columns + i % 2 * V::lanes);
      }
    }
  }
}

/// The input's gradient is a convolution too, with the filters turned and their channels swapped.
template <class V>
Matrices spread_filters(const Winograd& call) {
  const int inputs = call.windows.channels, outputs = call.out_channels;
  const auto g = [](const std::array<float, 3>& f) {
    return std::array{f[0], (f[0] + f[1] + f[2]) / 2, (f[0] - f[1] + f[2]) / 2, f[2]};
  };
  Matrices filters(inputs, outputs);
  for (int i = 0; i < inputs * outputs; ++i) {
    const int input = call.transposed ? i % inputs : i / outputs;
    const int output = call.transposed ? i / inputs : i % outputs;
    std::array<float, 9> filter{};
    for (int tap = 0; tap < 9; ++tap) {
      const int stored = call.transposed ? 8 - tap : tap;
      filter[tap] = V::load_one(call.weight, (output * 9 + stored) * inputs + input);
    }
    const auto points = map_both_ways<float, 3>(filter, g);
    for (int point = 0; point < 16; ++point) filters[point][i] = points[point];
  }
  return filters;
}

template <class V>
HWY_NOINLINE void gather_tiles(const Windows& w, const Matrices& products, int channels,
                               Range tiles, void* y) {
  const auto a = [](const auto& m) { return std::array{m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; };
  const float* const first = products[0];
  const int step = products.step, height = w.height, width = w.width;
  const int across = (width + 1) / 2, down = (height + 1) / 2;
  for (int tile = tiles.first; tile < tiles.end; ++tile) {
    const int line = tile / across, top = line % down * 2, left = tile % across * 2;
    const int corner = (line / down * height + top) * width + left;
    for (int c = 0; c < channels; c += V::lanes) {
      const float* from = first + (tile - tiles.first) * channels + c;
      std::array<typename V::Floats, 16> points;
      for (int point = 0; point < 16; ++point) points[point] = V::floats(from + point * step);
      const auto square = map_both_ways<typename V::Floats, 4>(points, a);
      for (int i = 0; i < 4; ++i) {
        if (top + i / 2 == height || left + i % 2 == width) continue;
        V::store(y, (corner + i / 2 * width + i % 2) * channels + c, square[i]);
      }
    }
  }
}

inline Chunks chunks_of_tiles(const Windows& w, const ParallelFor& parallel_for) {
  // Each chunk has matrices of its own, so there are fewer chunks than the values would give.
  return {w.images * ((w.height + 1) / 2) * ((w.width + 1) / 2), 16, parallel_for};
}

template <class V>
void run(const Winograd& call, const ParallelFor& parallel_for) {
  const auto& w = call.windows;
  const int from = call.transposed ? call.out_channels : w.channels;
  const int to = call.transposed ? w.channels : call.out_channels;
  const auto filters = spread_filters<V>(call);
  chunks_of_tiles(w, parallel_for).each([&](Range chunk) {
    Matrices patches(block_tiles, from), products(block_tiles, to);
    auto source = patch_spreader<V>(w, call.from, from);
    for (int first = chunk.first; first < chunk.end; first += block_tiles) {
      const Range tiles{first, std::min(first + block_tiles, chunk.end)};
      source.spread(tiles, patches);
      for (int point = 0; point < 16; ++point) {
        multiply<V, 6, false>({patches[point], from, 1}, filters[point], products[point],
                              tiles.end - first, from, to);
      }
      gather_tiles<V>(w, products, to, tiles, call.to);
    }
  });
}

/// The gradient goes back through A and G, by their transposes.
template <class V>
void run(const WinogradWeightGradient& call, const ParallelFor& parallel_for) {
  const auto& w = call.windows;
  const int inputs = w.channels, outputs = call.out_channels, size = inputs * outputs;
  const auto a = [](const auto& y) {
    return std::array{y[0], y[0] + y[1], y[0] - y[1], hn::Neg(y[1])};
  };
  const auto totals =
      chunks_of_tiles(w, parallel_for).sum(16 * size, [&](Range chunk, float* sums) {
        Matrices patches(block_tiles, inputs), gradients(block_tiles, outputs);
        auto x = patch_spreader<V>(w, call.x, inputs);
        Spreader<V, 2, decltype(a)> gradient(w, call.gradient, outputs, a);
        for (int first = chunk.first; first < chunk.end; first += block_tiles) {
          const Range tiles{first, std::min(first + block_tiles, chunk.end)};
          x.spread(tiles, patches);
          gradient.spread(tiles, gradients);
          for (int point = 0; point < 16; ++point) {
            multiply<V, 4, true>({patches[point], 1, inputs}, gradients[point], sums + point * size,
                                 inputs, tiles.end - first, outputs);
          }
        }
      });
  const auto g = [](const std::array<float, 4>& m) {
    return std::array{m[0] + (m[1] + m[2]) / 2, (m[1] - m[2]) / 2, (m[1] + m[2]) / 2 + m[3]};
  };
  for (int i = 0; i < size; ++i) {
    std::array<float, 16> points{};
    for (int point = 0; point < 16; ++point) points[point] = totals[point * size + i];
    const auto filter = map_both_ways<float, 4>(points, g);
    for (int tap = 0; tap < 9; ++tap) {
      V::store_one(call.for_weight, (i % outputs * 9 + tap) * inputs + i / outputs, filter[tap]);
    }
  }
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
