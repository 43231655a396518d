#include "trainer/data/arrays.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "yoke/scaling.hpp"

namespace yoke::trainer {

namespace {

/// Reads `count` samples from the `first` on.
void read_part(const Arrays& arrays, std::int64_t first, std::int64_t count, std::uint8_t* pixels,
               std::int32_t* labels, const std::function<void()>& progress) {
  const auto size = arrays.shape.size();
  std::vector<std::uint8_t> all_pixels(arrays.stored * size);
  std::vector<std::int32_t> all_labels(arrays.stored);
  arrays.read(all_pixels.data(), all_labels.data(), progress);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto stored = (first + i) % arrays.stored;
    std::copy_n(&all_pixels[stored * size], size, pixels + i * size);
    labels[i] = all_labels[stored];
  }
}

}  // namespace

Arrays with_validation(const Arrays& data, const Arrays& other, const std::string& what) {
  const auto describe = [](Shape shape) {
    return fmt::format("{}x{}x{}", shape.channels, shape.height, shape.width);
  };
  if (data.shape != other.shape) {
    throw std::invalid_argument(fmt::format("{} has images of {}, and the training set of {}", what,
                                            describe(other.shape), describe(data.shape)));
  }
  if (!data.classes.empty() && !other.classes.empty() && data.classes != other.classes) {
    throw std::invalid_argument(fmt::format("{} has other classes than the training set", what));
  }
  auto both = data;
  both.test = other.test > 0 ? other.test : other.train;
  both.stored = both.train + both.test;
  both.read = [data, other, what, test = both.test](std::uint8_t* pixels, std::int32_t* labels,
                                                    const auto& progress) {
    read_part(data, 0, data.train, pixels, labels, progress);
    auto* theirs = labels + data.train;
    read_part(other, other.train + other.test - test, test, pixels + data.train * data.shape.size(),
              theirs, progress);
    const auto largest = *std::max_element(theirs, theirs + test);
    if (largest <= *std::max_element(labels, theirs)) return;
    throw std::invalid_argument(fmt::format(
        "{} has the label {}, and the training set has no images of it", what, largest));
  };
  return both;
}

Arrays synthetic(const std::string& specification) {
  // The numbers are channels, height, width, classes and samples. The last one is optional.
  std::array<std::int64_t, 5> numbers{0, 0, 0, 0, 4096};
  constexpr std::array<std::int64_t, 5> most{4, 2048, 2048, 100'000, 100'000'000};
  const char* at = specification.c_str();
  bool valid = true;
  for (std::size_t i = 0; valid && i < numbers.size() && (i < 4 || *at != '\0'); ++i) {
    const char separator = i < 3 ? 'x' : ':';
    const int least = i == 3 ? 2 : 1;
    if (i > 0) valid = std::tolower(*at) == separator;
    if (i > 0 && valid) ++at;
    numbers[i] = 0;
    at = std::from_chars(at, specification.c_str() + specification.size(), numbers[i]).ptr;
    valid = valid && numbers[i] >= least && numbers[i] <= most[i];
  }
  if (!valid || *at != '\0') {
    throw std::invalid_argument(fmt::format(
        "--data synthetic:{} is not synthetic:CxHxW:CLASSES[:SAMPLES], with up to 4 channels, "
        "sides up to 2048 and at least 2 classes",
        specification));
  }
  Arrays arrays{"synthetic",
                {numbers[0], numbers[1], numbers[2]},
                numbers[4],
                std::min<std::int64_t>((numbers[4] + 7) / 8, 10'000)};
  constexpr std::int64_t most_bytes = 256 << 20;
  arrays.stored = std::min(arrays.train + arrays.test, most_bytes / arrays.shape.size());
  for (std::int64_t i = 0; i < numbers[3]; ++i) arrays.classes.push_back(std::to_string(i));
  arrays.read = [shape = arrays.shape, stored = arrays.stored, classes = numbers[3]](
                    std::uint8_t* pixels, std::int32_t* labels, const auto&) {
    for (std::int64_t i = 0; i < stored; ++i) {
      labels[i] = static_cast<std::int32_t>(i % classes);
      Random picture({0, static_cast<std::uint64_t>(labels[i])});
      Random noise({1, static_cast<std::uint64_t>(i)});
      for (std::int64_t n = 0; n < shape.size(); ++n) {
        *pixels++ = (picture.next() & 63) + (noise.next() & 255) * 3 / 4;
      }
    }
  };
  return arrays;
}

}  // namespace yoke::trainer
