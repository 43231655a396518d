#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>

#include "base/cache.hpp"
#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels {

inline NumberType number_type(c10::ScalarType type) {
  if (type == c10::kBFloat16) return NumberType::bf16;
  return type == c10::kHalf ? NumberType::fp16 : NumberType::fp32;
}

/// Returns a device's kernels, or null if it has none for the type. Throws std::runtime_error if
/// they cannot be compiled or loaded.
std::unique_ptr<Backend> open_backend(c10::Device device, c10::ScalarType type, Cache& cache);

/// Returns all that a timing on the device depends on: the hardware, and the releases.
std::string describe_hardware(c10::Device device);

}  // namespace yoke::trainer::kernels
