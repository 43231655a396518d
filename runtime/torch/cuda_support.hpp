#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace yoke {

class CudaGraph {
 public:
  virtual ~CudaGraph() = default;

  [[nodiscard]] virtual void* stream() const = 0;
  /// Also records again the events that were recorded during the capture.
  virtual void replay() = 0;
};

/// A list of timed events on the current stream.
class CudaEvents {
 public:
  virtual ~CudaEvents() = default;

  virtual void clear() = 0;
  virtual void record() = 0;
  /// Waits for them all.
  virtual std::vector<double> seconds_after_first() = 0;

  /// As StepGraph's constructor, but throws std::runtime_error. The graph must not outlive this.
  virtual std::unique_ptr<CudaGraph> capture(const std::function<void()>& step, std::int64_t memory_limit) = 0;
};

/// In the module.
std::unique_ptr<CudaEvents> make_cuda_events();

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
  [[nodiscard]] virtual std::unique_ptr<CudaEvents> make_events() const = 0;
};

/// Loads it on first use. Throws std::runtime_error if this build or LibTorch has no CUDA.
CudaSupport& cuda_support();

}  // namespace yoke

extern "C" yoke::CudaSupport* yoke_cuda_support();
