#pragma once

#include <cstdint>

namespace yoke::trainer {

/// The shape of one image, or of one sample's activations.
struct Shape {
  std::int64_t channels = 0, height = 0, width = 0;

  [[nodiscard]] std::int64_t size() const { return channels * height * width; }
  bool operator==(const Shape&) const = default;
};

}  // namespace yoke::trainer
