#include "runtime/comm/reduce.hpp"

#include <bit>
#include <cmath>

namespace yoke::comm {
namespace {

struct BFloat16 {
  std::uint16_t bits;

  // Rounds to the nearest value, with ties to even.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    bits = std::isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

template <class Stored, class Value = Stored>
void reduce_as(Buffer buffer, const void* other, Reduction reduction) {
  const auto apply = [&](auto combine) {
    auto* __restrict mine = static_cast<Stored*>(buffer.data);
    const auto* __restrict theirs = static_cast<const Stored*>(other);
    for (std::size_t i = 0; i < buffer.count; ++i) {
      mine[i] =
          static_cast<Stored>(combine(static_cast<Value>(mine[i]), static_cast<Value>(theirs[i])));
    }
  };
  // Min and max propagate a NaN from either operand.
  if (reduction == Reduction::sum) apply([](Value a, Value b) { return a + b; });
  if (reduction == Reduction::min) {
    apply([](Value a, Value b) { return a < b || std::isnan(a) ? a : b; });
  }
  if (reduction == Reduction::max) {
    apply([](Value a, Value b) { return a > b || std::isnan(a) ? a : b; });
  }
}

}  // namespace

void reduce(Buffer buffer, const void* other, Reduction reduction) {
  switch (buffer.type) {
    case DataType::uint8:
      return reduce_as<std::uint8_t>(buffer, other, reduction);
    case DataType::int64:
      return reduce_as<std::int64_t>(buffer, other, reduction);
    case DataType::bfloat16:
      return reduce_as<BFloat16, float>(buffer, other, reduction);
    case DataType::float32:
      return reduce_as<float>(buffer, other, reduction);
    case DataType::float64:
      return reduce_as<double>(buffer, other, reduction);
  }
}

}  // namespace yoke::comm
