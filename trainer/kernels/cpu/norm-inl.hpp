// Batch norm, or a bias, with the add and the activation that follow it.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

/// Computes e^x - 1 for x <= 0, as 2^n (e^r - 1) + 2^n - 1 with a small r. NaN stays NaN.
template <class V>
HWY_INLINE auto exp_minus_one(typename V::Floats x) {
  x = hn::IfThenElse(hn::Lt(x, V::all(-30)), V::all(-30), x);
  const auto rounder = V::all(0x1.8p23F);  // Adding it leaves a whole number in the low bits.
  const auto shifted = hn::MulAdd(x, V::all(1.44269504F), rounder);
  const auto r = hn::NegMulAdd(hn::Sub(shifted, rounder), V::all(0.693147181F), x);
  const auto exponent = hn::Add(hn::BitCast(V::words, shifted), hn::Set(V::words, 127));
  const auto power = hn::BitCast(V::d, hn::ShiftLeft<23>(exponent));
  auto series = hn::MulAdd(r, V::all(1.0F / 5040), V::all(1.0F / 720));
  series = hn::MulAdd(series, r, V::all(1.0F / 120));
  series = hn::MulAdd(series, r, V::all(1.0F / 24));
  series = hn::MulAdd(series, r, V::all(1.0F / 6));
  series = hn::MulAdd(series, r, V::all(0.5F));
  series = hn::MulAdd(hn::Mul(series, r), r, r);
  return hn::MulAdd(power, series, hn::Sub(power, V::all(1)));
}

/// It compares, because Min and Max would drop a NaN.
template <class V>
HWY_INLINE auto activate(Activation activation, typename V::Floats x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::selu) {
    const auto positive = hn::Gt(x, V::all(0));
    const auto below =
        hn::Mul(exp_minus_one<V>(hn::IfThenZeroElse(positive, x)), V::all(selu_floor));
    return hn::IfThenElse(positive, hn::Mul(x, V::all(selu_scale)), below);
  }
  x = hn::IfThenZeroElse(hn::Lt(x, V::all(0)), x);
  if (activation == Activation::relu) return x;
  return hn::IfThenElse(hn::Gt(x, V::all(6)), V::all(6), x);
}

/// Returns the gradient at the input of an activation that gave `y`.
template <class V>
HWY_INLINE auto through(Activation activation, typename V::Floats y, typename V::Floats gradient) {
  if (activation == Activation::none) return gradient;
  if (activation == Activation::selu) {
    const auto below = hn::Add(y, V::all(selu_floor));
    return hn::Mul(gradient, hn::IfThenElse(hn::Gt(y, V::all(0)), V::all(selu_scale), below));
  }
  gradient = hn::IfThenZeroElse(hn::Le(y, V::all(0)), gradient);
  if (activation == Activation::relu) return gradient;
  return hn::IfThenZeroElse(hn::Ge(y, V::all(6)), gradient);
}

/// Holds a Line for each channel: all the scales, and then all the shifts.
template <class Make>
AlignedFloats tabulate(int channels, const Make& line_of) {
  AlignedFloats table(2 * channels);
  for (int c = 0; c < channels; ++c) {
    const Line line = line_of(c);
    table[c] = line.scale;
    table[channels + c] = line.shift;
  }
  return table;
}

inline AlignedFloats tabulate(int channels, const Affine& affine) {
  return tabulate(channels, [&](int c) { return forward_line(affine, c); });
}

template <class V>
HWY_INLINE auto on_line(const float* table, int channels, int c, typename V::Floats x) {
  return hn::MulAdd(x, V::floats(table + c), V::floats(table + channels + c));
}

/// Calls `use` with the offset and the channel of each vector. `use` is taken by value, so that
/// the compiler knows that no store changes what it has captured.
template <class V, class Use>
HWY_INLINE void each_vector(Range rows, int channels, Use use) {
  for (int row = rows.first; row < rows.end; ++row) {
    for (int c = 0; c < channels; c += V::lanes) use(row * channels + c, c);
  }
}

template <class V>
void run(const Statistics& call, const ParallelFor& parallel_for) {
  const int channels = call.rows.channels;
  const auto add_up = [&](Range rows, float* sums) {
    each_vector<V>(rows, channels, [=, x = call.x](int at, int c) {
      const auto difference = hn::Sub(V::load(x, at), V::load(x, c));
      V::add_to(sums + c, difference);
      V::add_to(sums + channels + c, hn::Mul(difference, difference));
    });
  };
  const auto sums = Chunks(call.rows.count, channels, parallel_for).sum(2 * channels, add_up);
  for (int c = 0; c < channels; ++c) {
    store_statistics(call, c, V::load_one(call.x, c), sums[c], sums[channels + c]);
  }
}

template <class V>
void run(const Normalise& call, const ParallelFor& parallel_for) {
  const int channels = call.rows.channels;
  const auto lines = tabulate(channels, call.affine);
  Chunks(call.rows.count, channels, parallel_for).each([&](Range rows) {
    each_vector<V>(rows, channels, [=, table = lines.data()](int at, int c) {
      auto value = on_line<V>(table, channels, c, V::load(call.x, at));
      if (call.skip != nullptr) value = hn::Add(value, V::load(call.skip, at));
      V::store(call.y, at, activate<V>(call.activation, value));
    });
  });
}

template <class V>
void run(const GradientSums& call, const ParallelFor& parallel_for) {
  const int channels = call.rows.channels;
  const auto lines = tabulate(channels, call.affine);
  const auto add_up = [&](Range rows, float* sums) {
    each_vector<V>(rows, channels, [=, table = lines.data()](int at, int c) {
      const auto x = call.x != nullptr ? V::load(call.x, at) : V::all(0);
      const auto y = call.y != nullptr
                         ? V::load(call.y, at)
                         : activate<V>(call.activation, on_line<V>(table, channels, c, x));
      auto gradient = V::load(call.gradient, at);
      if (call.second != nullptr) gradient = hn::Add(gradient, V::load(call.second, at));
      gradient = through<V>(call.activation, y, gradient);
      if (call.inner != nullptr) V::store(call.inner, at, gradient);
      V::add_to(sums + c, gradient);
      if (call.x == nullptr) return;
      const auto centred = hn::Sub(x, V::floats(call.affine.mean + c));
      V::add_to(sums + channels + c, hn::Mul(gradient, centred));
    });
  };
  const auto sums = Chunks(call.rows.count, channels, parallel_for).sum(2 * channels, add_up);
  for (int c = 0; c < channels; ++c) store_gradient_sums(call, c, sums[c], sums[channels + c]);
}

template <class V>
void run(const InputGradient& call, const ParallelFor& parallel_for) {
  const int channels = call.rows.channels;
  const auto lines = tabulate(channels, call.affine);
  const auto others = tabulate(channels, [&](int c) { return statistics_line(call, c); });
  Chunks(call.rows.count, channels, parallel_for).each([&](Range rows) {
    each_vector<V>(rows, channels, [=, table = lines.data(), other = others.data()](int at, int c) {
      const auto x = V::load(call.x, at);
      const auto y = activate<V>(call.activation, on_line<V>(table, channels, c, x));
      const auto gradient = through<V>(call.activation, y, V::load(call.gradient, at));
      const auto indirect = on_line<V>(other, channels, c, x);
      V::store(call.for_x, at, hn::MulAdd(gradient, V::floats(table + c), indirect));
    });
  });
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
