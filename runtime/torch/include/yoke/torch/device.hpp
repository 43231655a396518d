#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>

#include "yoke/world.hpp"

namespace yoke {

/// Readies LibTorch for this rank, before any tensor is made, and returns its device. Freed memory is kept for reuse.
/// Past `memory_limit` bytes, an allocation throws c10::OutOfMemoryError, on a CPU too. With 0, the limit is the rank's
/// share of what is free.
c10::Device prepare_device(const World& world, std::int64_t memory_limit = 0);

/// The limit that prepare_device set.
std::int64_t device_memory_limit();

/// Whether the device multiplies bfloat16 in hardware.
bool has_fast_bfloat16(c10::Device device);

/// Returns when the device has done all that it was given.
void synchronize(c10::Device device);

/// Mixed precision on this thread, for a scope. With c10::kFloat it does nothing.
class Autocast {
 public:
  Autocast(c10::Device device, c10::ScalarType type);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  c10::DeviceType device_;
};

}  // namespace yoke
