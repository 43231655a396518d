#pragma once

#include "yoke/communicator.hpp"

namespace yoke::comm {

constexpr std::size_t size_of(DataType type) {
  if (type == DataType::uint8) return 1;
  if (type == DataType::bfloat16) return 2;
  if (type == DataType::float32) return 4;
  return 8;
}

/// Reduces `other` into `buffer`, element by element. Swapping the two gives the same result.
void reduce(Buffer buffer, const void* other, Reduction reduction);

}  // namespace yoke::comm
