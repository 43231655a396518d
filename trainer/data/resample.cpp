#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// Holds, for each output pixel along one axis, the weights of `taps` input pixels that begin at
/// `first`.
struct AxisFilter {
  int taps = 0;
  std::vector<int> first;
  std::vector<float> weights;
};

AxisFilter filter_for(int size, double start, double length, int count, int least_taps,
                      bool reversed) {
  const double scale = length / count;
  const double reach = std::max(scale, 1.0);
  AxisFilter filter{std::min(size, std::max(least_taps, static_cast<int>(std::ceil(2 * reach)))),
                    std::vector<int>(count),
                    {}};
  filter.weights.resize(static_cast<std::size_t>(count) * filter.taps);
  float* weights = filter.weights.data();
  for (int i = 0; i < count; ++i, weights += filter.taps) {
    const int position = reversed ? count - 1 - i : i;
    const double centre = start + (position + 0.5) * scale - 0.5;
    filter.first[i] =
        std::clamp(static_cast<int>(std::floor(centre - reach)) + 1, 0, size - filter.taps);
    float sum = 0;
    for (int tap = 0; tap < filter.taps; ++tap) {
      weights[tap] =
          static_cast<float>(std::max(0.0, 1 - std::abs(filter.first[i] + tap - centre) / reach));
      sum += weights[tap];
    }
    for (int tap = 0; tap < filter.taps; ++tap) weights[tap] /= sum;
  }
  return filter;
}

using PixelVector = float __attribute__((vector_size(16)));

struct ResampleJob {
  std::span<const std::uint8_t> rgb;
  std::size_t stride;
  AxisFilter across, down;
  std::uint8_t* out;
};

/// Filters vertically first, which adds whole rows in SIMD vectors. It then filters horizontally,
/// with one pixel in each vector. Unless `known_taps` is 0, both filters have that many taps, so
/// their loops unroll.
template <int known_taps>
[[gnu::always_inline]] inline void filter_rows(const ResampleJob& job) {
  const auto& [rgb, stride, across, down, out] = job;
  const int taps = known_taps > 0 ? known_taps : across.taps;
  const auto [least, most] = std::minmax(across.first.front(), across.first.back());
  const std::size_t begin = std::size_t{3} * least;
  const std::size_t end = std::size_t{3} * (most + taps);
  const std::size_t out_stride = 3 * across.first.size();
  // Each buffer has one extra float, because a pixel's vector has a fourth lane.
  std::vector<float> storage(stride + 1 + out_stride + 1);
  float* __restrict row = storage.data();
  float* __restrict result = row + stride + 1;
  for (std::size_t y = 0; y < down.first.size(); ++y) {
    const float* weights = &down.weights[y * down.taps];
    const std::uint8_t* __restrict source = &rgb[down.first[y] * stride];
    for (std::size_t i = begin; i < end; ++i) {
      float sum = 0;
      for (int tap = 0; tap < known_taps; ++tap) {
        sum += weights[tap] * static_cast<float>(source[tap * stride + i]);
      }
      row[i] = sum;
    }
    for (int tap = known_taps; tap < down.taps; ++tap) {
      for (std::size_t i = begin; i < end; ++i) {
        row[i] += weights[tap] * static_cast<float>(source[tap * stride + i]);
      }
    }
    weights = across.weights.data();
    float* next = result;
    for (const std::size_t first : across.first) {
      PixelVector sum{0.5F, 0.5F, 0.5F, 0.5F};
      for (int tap = 0; tap < taps; ++tap) {
        PixelVector pixel;
        std::memcpy(&pixel, row + 3 * (first + tap), sizeof pixel);
        sum += *weights++ * pixel;
      }
      std::memcpy(std::exchange(next, next + 3), &sum, sizeof sum);
    }
    std::uint8_t* __restrict bytes = out + y * out_stride;
    for (std::size_t i = 0; i < out_stride; ++i) {
      bytes[i] = static_cast<std::uint8_t>(static_cast<int>(result[i]));
    }
  }
}

[[gnu::always_inline]] inline void run_resample(const ResampleJob& job) {
  const int taps = job.across.taps == job.down.taps ? job.down.taps : 0;
  switch (taps) {
    case 2:
      return filter_rows<2>(job);
    case 3:
      return filter_rows<3>(job);
    case 4:
      return filter_rows<4>(job);
    default:
      return filter_rows<0>(job);
  }
}

#ifdef __x86_64__
/// FMA stays off, so that every CPU computes the same pixels.
[[gnu::target("avx2")]] void run_resample_with_avx2(const ResampleJob& job) { run_resample(job); }
#endif

}  // namespace

void resample(std::span<const std::uint8_t> rgb, int columns, Box box, int width, int height,
              std::uint8_t* out, bool mirrored) {
  const std::size_t stride = std::size_t{3} * columns;
  // A surplus tap has zero weight. While the number of taps is small, it is faster to give both
  // filters the same number.
  const double scale = std::max({box.width / width, box.height / height, 1.0});
  const int least_taps = scale <= 2 ? static_cast<int>(std::ceil(2 * scale)) : 0;
  const ResampleJob job{rgb, stride,
                        filter_for(columns, box.left, box.width, width, least_taps, mirrored),
                        filter_for(static_cast<int>(rgb.size() / stride), box.top, box.height,
                                   height, least_taps, false),
                        out};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return run_resample_with_avx2(job);
#endif
  run_resample(job);
}

}  // namespace yoke::trainer
