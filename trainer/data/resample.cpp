#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// For each output pixel along one axis, the weights of `taps` input pixels from `first` on.
struct Filter {
  int taps = 0;
  std::vector<int> first;
  std::vector<float> weights;
};

Filter filter_for(int size, double start, double length, int count, int least_taps, bool reversed) {
  const double scale = length / count;
  const double reach = std::max(scale, 1.0);
  Filter filter{
      std::min(size, std::max(least_taps, static_cast<int>(std::ceil(2 * reach)))), std::vector<int>(count), {}};
  filter.weights.resize(static_cast<std::size_t>(count) * filter.taps);
  float* weights = filter.weights.data();
  for (int i = 0; i < count; ++i, weights += filter.taps) {
    const double centre = start + ((reversed ? count - 1 - i : i) + 0.5) * scale - 0.5;
    filter.first[i] = std::clamp(static_cast<int>(std::floor(centre - reach)) + 1, 0, size - filter.taps);
    float sum = 0;
    for (int tap = 0; tap < filter.taps; ++tap) {
      sum += weights[tap] = static_cast<float>(std::max(0.0, 1 - std::abs(filter.first[i] + tap - centre) / reach));
    }
    for (int tap = 0; tap < filter.taps; ++tap) weights[tap] /= sum;
  }
  return filter;
}

using Pixel = float __attribute__((vector_size(16)));

struct Job {
  std::span<const std::uint8_t> rgb;
  std::size_t stride;
  Filter across, down;
  std::uint8_t* out;
};

/// Down the columns first, where whole rows are summed in vectors, then along the row with a pixel in each vector.
/// Both filters have `known_taps`, so that their loops unroll, unless that is 0.
template <int known_taps>
[[gnu::always_inline]] inline void filter_rows(const Job& job) {
  const auto& [rgb, stride, across, down, out] = job;
  const int taps = known_taps > 0 ? known_taps : across.taps;
  const auto [least, most] = std::minmax(across.first.front(), across.first.back());
  const std::size_t begin = std::size_t{3} * least;
  const std::size_t end = std::size_t{3} * (most + taps);
  const std::size_t out_stride = 3 * across.first.size();
  // A pixel's vector has a fourth lane, which runs over.
  std::vector<float> storage(stride + 1 + out_stride + 1);
  float* __restrict row = storage.data();
  float* __restrict result = row + stride + 1;
  for (std::size_t y = 0; y < down.first.size(); ++y) {
    const float* weights = &down.weights[y * down.taps];
    const std::uint8_t* __restrict source = &rgb[down.first[y] * stride];
    for (std::size_t i = begin; i < end; ++i) {
      float sum = 0;
      for (int tap = 0; tap < known_taps; ++tap) sum += weights[tap] * static_cast<float>(source[tap * stride + i]);
      row[i] = sum;
    }
    for (int tap = known_taps; tap < down.taps; ++tap) {
      for (std::size_t i = begin; i < end; ++i) row[i] += weights[tap] * static_cast<float>(source[tap * stride + i]);
    }
    weights = across.weights.data();
    float* next = result;
    for (const std::size_t first : across.first) {
      Pixel sum{0.5F, 0.5F, 0.5F, 0.5F};
      for (int tap = 0; tap < taps; ++tap) {
        Pixel pixel;
        std::memcpy(&pixel, row + 3 * (first + tap), sizeof pixel);
        sum += *weights++ * pixel;
      }
      std::memcpy(std::exchange(next, next + 3), &sum, sizeof sum);
    }
    std::uint8_t* __restrict bytes = out + y * out_stride;
    for (std::size_t i = 0; i < out_stride; ++i) bytes[i] = static_cast<std::uint8_t>(static_cast<int>(result[i]));
  }
}

[[gnu::always_inline]] inline void run(const Job& job) {
  const int taps = job.across.taps == job.down.taps ? job.down.taps : 0;
  taps == 2   ? filter_rows<2>(job)
  : taps == 3 ? filter_rows<3>(job)
  : taps == 4 ? filter_rows<4>(job)
              : filter_rows<0>(job);
}

#ifdef __x86_64__
/// Without FMA, so that every CPU gives the same pixels.
[[gnu::target("avx2")]] void run_with_avx2(const Job& job) { run(job); }
#endif

}  // namespace

void resample(std::span<const std::uint8_t> rgb, int columns, Box box, int width, int height, std::uint8_t* out,
              bool mirrored) {
  const std::size_t stride = std::size_t{3} * columns;
  // A tap too many has no weight, and one count for both filters is faster while it is small.
  const double scale = std::max({box.width / width, box.height / height, 1.0});
  const int least_taps = scale <= 2 ? static_cast<int>(std::ceil(2 * scale)) : 0;
  const Job job{rgb, stride, filter_for(columns, box.left, box.width, width, least_taps, mirrored),
                filter_for(static_cast<int>(rgb.size() / stride), box.top, box.height, height, least_taps, false), out};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return run_with_avx2(job);
#endif
  run(job);
}

}  // namespace yoke::trainer
