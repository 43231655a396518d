#pragma once

#include <cstdint>

namespace yoke {

/// The little of LibTorch's CUDA side that has no portable form. It is a module of its own, so that ranks on CPUs do
/// not load a gigabyte of CUDA libraries.
class CudaSupport {
 public:
  virtual ~CudaSupport() = default;

  /// Makes the device LibTorch's current one and caps its allocator. Returns the cap, which for a `limit` of 0 is a
  /// `sharers`-th of the memory.
  virtual std::int64_t prepare(int device, std::int64_t limit, int sharers) = 0;
  [[nodiscard]] virtual void* current_stream(int device) const = 0;
  [[nodiscard]] virtual bool has_bfloat16(int device) const = 0;
  virtual void synchronize() const = 0;
};

/// Loads it on first use. Throws std::runtime_error if this build or LibTorch has no CUDA.
CudaSupport& cuda_support();

}  // namespace yoke

extern "C" yoke::CudaSupport* yoke_cuda_support();
