#pragma once

#include "yoke/communicator.hpp"

namespace yoke::comm {

constexpr std::size_t size_of(DataType type) {
  return type == DataType::uint8 ? 1 : type == DataType::bfloat16 ? 2 : type == DataType::float32 ? 4 : 8;
}

/// Combines `other` into `buffer`, element by element. Swapping the two gives the same result.
void reduce(Buffer buffer, const void* other, Reduction reduction);

}  // namespace yoke::comm
