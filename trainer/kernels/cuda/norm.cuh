#pragma once

// Batch norm, or a bias, with the add and the activation that follow it.

#include "trainer/kernels/cuda/tile.cuh"
#include "trainer/kernels/formulas.hpp"

namespace yoke::trainer::kernels::cuda {

/// Applies the activation in place. It compares, because fmaxf would drop a NaN.
template <int width>
void activate(Activation activation, Floats<width>& values) {
  auto& x = values.at;
  if (activation == Activation::selu) {
    UNROLLED(i, width) x[i] = x[i] > 0 ? selu_scale * x[i] : selu_floor * (expf(x[i]) - 1);
  } else if (activation != Activation::none) {
    UNROLLED(i, width) x[i] = x[i] < 0 ? 0 : x[i];
  }
  if (activation == Activation::relu6) {
    UNROLLED(i, width) x[i] = x[i] > 6 ? 6 : x[i];
  }
}

/// Takes a gradient back through the activation that gave `y`. ReLU and ReLU6 also take their input
/// in its place.
template <int width>
void back_through(Activation activation, const Floats<width>& y, Floats<width>& gradient) {
  auto& g = gradient.at;
  if (activation == Activation::selu) {
    UNROLLED(i, width) g[i] *= y.at[i] > 0 ? selu_scale : y.at[i] + selu_floor;
  } else if (activation != Activation::none) {
    UNROLLED(i, width) g[i] = y.at[i] <= 0 ? 0 : g[i];
  }
  if (activation == Activation::relu6) {
    UNROLLED(i, width) g[i] = y.at[i] >= 6 ? 0 : g[i];
  }
}

/// Holds a Line for each of a thread's channels.
template <int width>
struct Lines {
  Line at[width];

  Lines() = default;
  Lines(const Affine& affine, int channel) {
    UNROLLED(i, width) at[i] = forward_line(affine, channel + i);
  }

  [[nodiscard]] Floats<width> apply(Floats<width> x) const {
    UNROLLED(i, width) x.at[i] = fmaf(x.at[i], at[i].scale, at[i].shift);
    return x;
  }

  /// Returns what back_through() needs, for a layer with no skip.
  [[nodiscard]] Floats<width> output(Activation activation, const Floats<width>& x) const {
    auto y = apply(x);
    if (activation == Activation::selu) activate(activation, y);
    return y;
  }
};

template <class V, int count>
struct Loaded {
  V at[count];
};

template <class V>
void run(const Statistics& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const auto pivot = V::load(call.x, tile.vector(0)).unpack();
  Floats<width> sums[2] = {};
  const auto load = [&](int row) { return V::load(call.x, tile.vector(row)); };
  tile.template each_row<8, true>(load, [&](int /*row*/, const V& loaded) {
    const auto x = loaded.unpack();
    UNROLLED(i, width) {
      const float difference = x.at[i] - pivot.at[i];
      sums[0].at[i] += difference;
      sums[1].at[i] += difference * difference;
    }
  });
  tile.sum_channels(sums, [&](int c, const float* totals) {
    store_statistics(call, c, load_one<typename V::Type>(call.x, c), totals[0], totals[1]);
  });
}

template <class V>
void run(const Normalise& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const Lines<width> lines(call.affine, tile.channel());
  const auto load = [&](int row) {
    return Loaded<V, 2>{{V::load(call.x, tile.vector(row)), V::load(call.skip, tile.vector(row))}};
  };
  tile.template each_row<4, false>(load, [&](int row, const Loaded<V, 2>& loaded) {
    auto y = lines.apply(loaded.at[0].unpack());
    const auto skip = loaded.at[1].unpack();
    UNROLLED(i, width) y.at[i] += skip.at[i];
    activate(call.activation, y);
    V::store(call.y, tile.vector(row), y);
  });
}

template <class V>
void run(const GradientSums& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const Lines<width> lines(call.affine, tile.channel());
  Floats<width> mean{};
  if (call.x != nullptr) {
    UNROLLED(i, width) mean.at[i] = call.affine.mean[tile.channel() + i];
  }
  Floats<width> sums[2] = {};
  const auto load = [&](int row) {
    const int at = tile.vector(row);
    return Loaded<V, 4>{{V::load(call.x, at), V::load(call.y, at), V::load(call.gradient, at),
                         V::load(call.second, at)}};
  };
  tile.template each_row<3, true>(load, [&](int row, const Loaded<V, 4>& loaded) {
    const auto x = loaded.at[0].unpack();
    const auto y = call.y != nullptr ? loaded.at[1].unpack() : lines.output(call.activation, x);
    auto gradient = loaded.at[2].unpack();
    const auto second = loaded.at[3].unpack();
    UNROLLED(i, width) gradient.at[i] += second.at[i];
    back_through(call.activation, y, gradient);
    if (call.inner != nullptr) V::store(call.inner, tile.vector(row), gradient);
    UNROLLED(i, width) {
      sums[0].at[i] += gradient.at[i];
      sums[1].at[i] += gradient.at[i] * (x.at[i] - mean.at[i]);
    }
  });
  tile.sum_channels(sums, [&](int c, const float* totals) {
    store_gradient_sums(call, c, totals[0], totals[1]);
  });
}

template <class V>
void run(const InputGradient& call, const Tiling& tiling) {
  constexpr int width = V::width;
  const Tile<width> tile(tiling);
  const Lines<width> lines(call.affine, tile.channel());
  Lines<width> indirect;
  UNROLLED(i, width) indirect.at[i] = statistics_line(call, tile.channel() + i);
  const auto load = [&](int row) {
    const int at = tile.vector(row);
    return Loaded<V, 2>{{V::load(call.x, at), V::load(call.gradient, at)}};
  };
  tile.template each_row<4, false>(load, [&](int row, const Loaded<V, 2>& loaded) {
    const auto x = loaded.at[0].unpack();
    auto gradient = loaded.at[1].unpack();
    back_through(call.activation, lines.output(call.activation, x), gradient);
    auto for_x = indirect.apply(x);
    UNROLLED(i, width) for_x.at[i] += gradient.at[i] * lines.at[i].scale;
    V::store(call.for_x, tile.vector(row), for_x);
  });
}

}  // namespace yoke::trainer::kernels::cuda
