#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace yoke {

/// Returns the bytes of the tensors that count toward device_memory_limit().
std::int64_t device_memory_in_use(c10::Device device);

/// On a CPU rank, tensors that this thread makes in this scope do not count toward the memory
/// limit. It is for what a rank with a GPU keeps on the host.
class OnTheHost {
 public:
  explicit OnTheHost(bool on = true);
  ~OnTheHost();
  OnTheHost(const OnTheHost&) = delete;
  OnTheHost& operator=(const OnTheHost&) = delete;

 private:
  bool was_on_;
};

}  // namespace yoke
