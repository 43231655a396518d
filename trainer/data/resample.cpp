#include <algorithm>
#include <cmath>
#include <cstring>

#include "trainer/data/image.hpp"

namespace yoke::trainer {
namespace {

/// For each output pixel along one axis, the weights of `taps` input pixels from `first` on.
struct Filter {
  int taps = 0;
  std::vector<int> first;
  std::vector<float> weights;
};

Filter filter_for(int size, double start, double length, int count) {
  const double scale = length / count;
  const double reach = std::max(scale, 1.0);
  Filter filter{std::min(size, static_cast<int>(std::ceil(2 * reach))), std::vector<int>(count), {}};
  filter.weights.resize(static_cast<std::size_t>(count) * filter.taps);
  float* weights = filter.weights.data();
  for (int i = 0; i < count; ++i, weights += filter.taps) {
    const double centre = start + (i + 0.5) * scale - 0.5;
    filter.first[i] = std::clamp(static_cast<int>(std::floor(centre - reach)) + 1, 0, size - filter.taps);
    float sum = 0;
    for (int tap = 0; tap < filter.taps; ++tap) {
      sum += weights[tap] = static_cast<float>(std::max(0.0, 1 - std::abs(filter.first[i] + tap - centre) / reach));
    }
    for (int tap = 0; tap < filter.taps; ++tap) weights[tap] /= sum;
  }
  return filter;
}

}  // namespace

// Down the columns first, where whole rows are summed in vectors, then along the row with a pixel in each vector.
void resample(std::span<const std::uint8_t> rgb, int columns, Box box, int width, int height, std::uint8_t* out, bool mirrored) {
  using Pixel = float __attribute__((vector_size(16)));
  using Whole = int __attribute__((vector_size(16)));
  const std::size_t stride = std::size_t{3} * columns;
  const Filter across = filter_for(columns, box.left, box.width, width);
  const Filter down = filter_for(static_cast<int>(rgb.size() / stride), box.top, box.height, height);
  const std::size_t begin = std::size_t{3} * across.first.front();
  const std::size_t end = std::size_t{3} * (across.first.back() + across.taps);
  std::vector<float> storage(stride + 1);
  float* __restrict row = storage.data();
  for (std::size_t y = 0; y < down.first.size(); ++y) {
    std::fill(row + begin, row + end, 0.0F);
    for (int tap = 0; tap < down.taps; ++tap) {
      const float weight = down.weights[y * down.taps + tap];
      const std::uint8_t* __restrict source = &rgb[(down.first[y] + tap) * stride];
      for (std::size_t i = begin; weight != 0 && i < end; ++i) row[i] += weight * static_cast<float>(source[i]);
    }
    const float* weights = across.weights.data();
    auto* next = out + 3 * (y * width + (mirrored ? width - 1 : 0));
    for (const int first : across.first) {
      Pixel sum{0.5F, 0.5F, 0.5F, 0.5F};
      for (std::size_t tap = first, last = first + across.taps; tap < last; ++tap) {
        Pixel pixel;
        std::memcpy(&pixel, row + 3 * tap, sizeof pixel);
        sum += *weights++ * pixel;
      }
      const auto rounded = __builtin_convertvector(sum, Whole);
      for (int c = 0; c < 3; ++c) next[c] = static_cast<std::uint8_t>(rounded[c]);
      next += mirrored ? -3 : 3;
    }
  }
}

}  // namespace yoke::trainer
