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
  /// Replays the graph, and records again the events that were recorded during the capture.
  virtual void replay() = 0;
};

/// A list of timed events on the current stream.
class CudaEvents {
 public:
  virtual ~CudaEvents() = default;

  virtual void clear() = 0;
  virtual void record() = 0;
  /// Waits for all events, and returns the seconds from the first event to each one.
  virtual std::vector<double> seconds_after_first() = 0;

  /// Captures `step` as StepGraph's constructor does, but throws std::runtime_error. The graph must
  /// not outlive this object.
  virtual std::unique_ptr<CudaGraph> capture(const std::function<void()>& step,
                                             std::int64_t memory_limit) = 0;
};

/// Only the CUDA module defines this function. Other code calls CudaSupport::make_events().
std::unique_ptr<CudaEvents> make_cuda_events();

/// The few CUDA calls of LibTorch that have no device-independent form. They are in a separate
/// module, so that ranks on CPUs do not load a gigabyte of CUDA libraries.
class CudaSupport {
 public:
  virtual ~CudaSupport() = default;

  /// Makes `device` LibTorch's current device, limits its allocator, and returns the limit in
  /// bytes. If `limit` is 0, the memory is divided among `sharers` ranks. `host_available` is the
  /// host's free memory with its page cache, which counts for a GPU with unified memory.
  virtual std::int64_t prepare(int device, std::int64_t limit, int sharers,
                               std::int64_t host_available) = 0;
  [[nodiscard]] virtual void* current_stream(int device) const = 0;
  [[nodiscard]] virtual bool has_bfloat16(int device) const = 0;
  [[nodiscard]] virtual std::int64_t allocated_bytes(int device) const = 0;
  virtual void synchronize() const = 0;
  [[nodiscard]] virtual std::unique_ptr<CudaEvents> make_events() const = 0;
};

/// Loads the CUDA module on first use. Throws std::runtime_error if this build or LibTorch has no
/// CUDA.
CudaSupport& cuda_support();

}  // namespace yoke

extern "C" yoke::CudaSupport* yoke_cuda_support();
