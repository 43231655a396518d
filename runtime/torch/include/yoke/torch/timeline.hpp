#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke {

class CudaEvents;
class CudaGraph;

/// Times the phases of a device's work without waiting for it: on a GPU, with events on the current stream.
class Timeline {
 public:
  explicit Timeline(c10::Device device);
  ~Timeline();

  /// The first phase begins once the device has done all that it was given so far.
  void start();
  /// Likewise, this phase ends and the next begins.
  void end(Phase phase);
  /// Waits for the device to get to the last end(), and gives the spans since start().
  std::vector<Span> take();

 private:
  friend class StepGraph;
  void mark();

  std::unique_ptr<CudaEvents> events_;
  std::vector<double> times_;
  std::vector<Phase> phases_;
};

/// Moves this thread's work on a GPU to a stream that can be captured. Call it before any tensor is made.
void leave_default_stream(c10::Device device);

/// Nothing was run, and the device can still be used.
class CaptureError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A step on a GPU as a CUDA graph. It is replayed on the same addresses, and without its host code. Ranks must capture
/// and replay the same collectives together.
class StepGraph {
 public:
  /// Records what `step` gives the GPU to do, and the phases that it ends, without running it. It must have run before.
  /// Throws CaptureError if it cannot be recorded, or would leave too little memory to run it without the graph.
  StepGraph(Timeline& timeline, const std::function<void()>& step);
  ~StepGraph();

  /// The step's collectives, which are `communicator`'s, keep their deadline.
  void replay(Communicator& communicator);

 private:
  Timeline& timeline_;
  std::unique_ptr<CudaGraph> graph_;
  std::vector<Phase> phases_;
};

}  // namespace yoke
