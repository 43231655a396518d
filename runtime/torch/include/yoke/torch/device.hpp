#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>

#include "yoke/world.hpp"

namespace yoke {

/// Sets up LibTorch for this rank, and returns the rank's device. Call it before any tensor is
/// made. Freed memory is cached for reuse. An allocation beyond `memory_limit` bytes throws
/// c10::OutOfMemoryError, on a CPU too. A limit of 0 means this rank's share of the free memory.
/// A limit above what the device has is lowered to that.
c10::Device prepare_device(const World& world, std::int64_t memory_limit = 0);

/// Returns the limit that prepare_device() set, in bytes.
std::int64_t device_memory_limit();

/// Returns whether the device multiplies bfloat16 in hardware.
bool has_fast_bfloat16(c10::Device device);

/// Waits until the device has finished all queued work.
void synchronize(c10::Device device);

/// Turns on mixed precision on this thread for a scope, like torch.autocast. Scopes nest: on exit,
/// each restores what was in force before it. A scope with c10::kFloat changes nothing.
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
