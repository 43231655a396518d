// Depthwise 3x3 convolution.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

/// Knows which pixels of the source meet each pixel of the result.
template <class V>
class Taps {
 public:
  using Number = typename V::Number;
  using Lines = std::array<const Number*, 3>;
  using Offsets = std::array<int, 3>;

  Taps(const Windows& w, const void* source, bool transposed)
      : height(transposed ? w.height : w.out_height),
        width(transposed ? w.width : w.out_width),
        windows_(w),
        transposed_(transposed),
        source_(static_cast<const Number*>(source)),
        zeros_((transposed ? w.out_width : w.width) * w.channels),
        offsets_(width) {
    const int source_width = transposed ? w.out_width : w.width;
    for (int i = 0; i < 3 * width; ++i) {
      offsets_[i / 3][i % 3] =
          w.channels * source_of_tap(i / 3, i % 3, source_width, w.stride, w.dilation, transposed);
    }
  }

  /// Calls `use(at, c, visit)` for each vector of some lines of the result, one vector of channels
  /// after another, with a `state` for each line and vector. `visit(f)` calls `f(tap, values)`.
  /// `use` reads or writes `beside` at `at`.
  template <class Begin, class Use, class End>
  HWY_INLINE void each(Range range, const void* beside, Begin begin, Use use, End end) const {
    const int channels = windows_.channels, columns = width;
    const int last_of_source = static_cast<int>(zeros_.size()) - 1;
    const Offsets* offsets = offsets_.data();
    for (int line = range.first; line < range.end; ++line) {
      const Lines lines = lines_for(line);
      // The CPU cannot foresee strided reads, so each vector fetches one of the next lines'.
      const int next = std::min(line + 1, range.end - 1);
      const Number* next_source = lines_for(next)[2];
      const Number* next_beside = static_cast<const Number*>(beside) + next * columns * channels;
      for (int c = 0; c < channels; c += V::lanes) {
        auto state = begin(c);
        for (int column = 0; column < columns; ++column) {
          const int ahead = c * columns + column * V::lanes;
          __builtin_prefetch(next_source + std::min(ahead, last_of_source));
          __builtin_prefetch(next_beside + ahead);
          const auto visit = [&](auto f) {
            for (int across = 0; across < 3; ++across) {
              const int offset = offsets[column][across];
              if (offset < 0) continue;
              for (int down = 0; down < 3; ++down) {
                f(3 * down + across, V::load(lines[down] + c, offset));
              }
            }
          };
          use(state, (line * columns + column) * channels + c, visit);
        }
        end(state, c);
      }
    }
  }

  const int height, width;  ///< These are the result's.

 private:
  /// Returns the source's three lines for a line of the result. One that is missing holds zeros.
  [[nodiscard]] Lines lines_for(int line) const {
    const auto& w = windows_;
    const int source_height = transposed_ ? w.out_height : w.height;
    Lines lines{};
    for (int tap = 0; tap < 3; ++tap) {
      const int row =
          source_of_tap(line % height, tap, source_height, w.stride, w.dilation, transposed_);
      lines[tap] =
          row < 0 ? zeros_.data() : source_ + (line / height * source_height + row) * zeros_.size();
    }
    return lines;
  }

  Windows windows_;
  bool transposed_;
  const Number* source_;
  std::vector<Number> zeros_;
  std::vector<Offsets> offsets_;
};

template <class V>
void run(const Depthwise& call, const ParallelFor& parallel_for) {
  using Nine = std::array<typename V::Floats, 9>;
  const int channels = call.windows.channels;
  const Taps<V> taps(call.windows, call.from, call.transposed);
  AlignedFloats filters(9 * channels);
  for (int i = 0; i < 9 * channels; ++i) {
    filters[i % 9 * channels + i / 9] = V::load_one(call.weight, i);
  }
  const auto begin = [&](int c) {
    Nine filter;
    for (int tap = 0; tap < 9; ++tap) filter[tap] = V::floats(&filters[tap * channels + c]);
    return filter;
  };
  const auto use = [to = call.to](const Nine& filter, int at, const auto& visit) {
    typename V::Floats sums[3] = {V::all(0), V::all(0), V::all(0)};
    visit([&](int tap, auto x) { sums[tap / 3] = hn::MulAdd(x, filter[tap], sums[tap / 3]); });
    V::store(to, at, sums[0] + sums[1] + sums[2]);
  };
  const Chunks chunks(call.windows.images * taps.height, taps.width * channels, parallel_for);
  chunks.each([&](Range range) { taps.each(range, call.to, begin, use, [](auto&, int) {}); });
}

template <class V>
void run(const DepthwiseWeightGradient& call, const ParallelFor& parallel_for) {
  using Nine = std::array<typename V::Floats, 9>;
  const int channels = call.windows.channels;
  const Taps<V> taps(call.windows, call.x, /*transposed=*/false);
  const Chunks chunks(call.windows.images * taps.height, taps.width * channels, parallel_for);
  const auto totals = chunks.sum(9 * channels, [&](Range range, float* partial) {
    const auto begin = [](int) {
      Nine sums;
      for (int tap = 0; tap < 9; ++tap) sums[tap] = V::all(0);
      return sums;
    };
    const auto use = [g = call.gradient](Nine& sums, int at, const auto& visit) {
      const auto gradient = V::load(g, at);
      visit([&](int tap, auto x) { sums[tap] = hn::MulAdd(x, gradient, sums[tap]); });
    };
    const auto end = [&](const Nine& sums, int c) {
      for (int tap = 0; tap < 9; ++tap) V::add_to(partial + tap * channels + c, sums[tap]);
    };
    taps.each(range, call.gradient, begin, use, end);
  });
  for (int i = 0; i < 9 * channels; ++i) {
    V::store_one(call.for_weight, i, totals[i % 9 * channels + i / 9]);
  }
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
