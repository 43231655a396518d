// What all CPU kernels use: vectors of floats in memory of another type, and the division of rows
// among threads.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// No vector in it crosses a cache line.
using AlignedFloats = std::vector<float, boost::alignment::aligned_allocator<float, 64>>;

/// T is float, or std::uint16_t for the bits of a bfloat16.
template <class T, int most_lanes>
struct Vectors {
  using Number = T;
  using Tag = hn::CappedTag<float, most_lanes>;
  using Floats = hn::Vec<Tag>;
  static constexpr Tag d{};
  static constexpr hn::Rebind<std::int32_t, Tag> ints{};
  static constexpr hn::Rebind<std::uint32_t, Tag> words{};
  static constexpr hn::Rebind<std::uint16_t, Tag> halves{};
  static constexpr hn::Rebind<std::uint8_t, Tag> bytes{};
  static constexpr int lanes = hn::MaxLanes(Tag{});

  static HWY_INLINE Floats all(float value) { return hn::Set(d, value); }
  static HWY_INLINE Floats floats(const float* from) { return hn::LoadU(d, from); }
  static HWY_INLINE void add_to(float* sums, Floats values) {
    hn::StoreU(hn::Add(floats(sums), values), d, sums);
  }

  static HWY_INLINE Floats load(const void* tensor, int at) {
    const T* from = static_cast<const T*>(tensor) + at;
    if constexpr (std::is_same_v<T, float>) {
      return hn::LoadU(d, from);
    } else {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(words, hn::LoadU(halves, from))));
    }
  }

  /// It rounds to the nearest value, with ties to even.
  static HWY_INLINE void store(void* tensor, int at, Floats values) {
    T* to = static_cast<T*>(tensor) + at;
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(values, d, to);
    } else {
      const auto bits = hn::BitCast(words, values);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
      const auto rounded = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7fff))));
      hn::StoreU(hn::DemoteTo(halves, hn::BitCast(ints, rounded)), halves, to);
    }
  }

  static float load_one(const void* tensor, int at) {
    return hn::GetLane(Vectors<T, 1>::load(tensor, at));
  }
  static void store_one(void* tensor, int at, float value) {
    Vectors<T, 1>::store(tensor, at, Vectors<T, 1>::all(value));
  }
};

/// Divides rows into chunks, whose number depends on the shape and not on the threads.
class Chunks {
 public:
  Chunks(int rows, int values_in_row, const ParallelFor& parallel_for)
      : rows_(rows), parallel_for_(parallel_for) {
    const auto worthwhile = std::int64_t{rows} * values_in_row / least_values;
    count_ = static_cast<int>(std::clamp<std::int64_t>(worthwhile, 1, std::min(rows, most)));
  }

  void each(const std::function<void(Range rows)>& work) const {
    parallel_for_(count_, [&](int chunk) { work(rows_of(chunk)); });
  }

  /// Gives each chunk `width` zeros to add to, and returns the totals.
  std::vector<float> sum(int width,
                         const std::function<void(Range rows, float* sums)>& work) const {
    std::vector<AlignedFloats> partial(count_);
    parallel_for_(count_, [&](int chunk) {
      partial[chunk].resize(width);
      work(rows_of(chunk), partial[chunk].data());
    });
    std::vector<double> totals(width);
    for (const auto& sums : partial) {
      for (int i = 0; i < width; ++i) totals[i] += sums[i];
    }
    return {totals.begin(), totals.end()};
  }

 private:
  [[nodiscard]] Range rows_of(std::int64_t chunk) const {
    return {static_cast<int>(chunk * rows_ / count_),
            static_cast<int>((chunk + 1) * rows_ / count_)};
  }

  static constexpr int least_values = 1 << 15, most = 128;
  int rows_, count_;
  const ParallelFor& parallel_for_;
};

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
