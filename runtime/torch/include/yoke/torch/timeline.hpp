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

/// Times the phases of a device's work without waiting for the device. On a GPU it uses CUDA events
/// on the current stream.
class Timeline {
 public:
  explicit Timeline(c10::Device device);
  ~Timeline();

  /// Begins the first phase, at the moment when the device finishes the work queued so far.
  void start();
  /// Ends `phase` and begins the next, at the moment when the device finishes the work queued so
  /// far.
  void end(Phase phase);
  /// Waits for the device to reach the last end(), and returns the spans since start().
  std::vector<Span> take();

 private:
  friend class StepGraph;
  void mark();

  std::unique_ptr<CudaEvents> events_;
  std::vector<double> times_;
  std::vector<Phase> phases_;
};

/// Moves this thread's GPU work to a stream that a CUDA graph can capture. Call it before any
/// tensor is made.
void leave_default_stream(c10::Device device);

/// Thrown when a CUDA graph cannot be captured. Nothing has run, and the device can still be used.
class CaptureError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A training step that is captured as a CUDA graph. A replay uses the same memory addresses, and
/// does not run the step's host code. All ranks must capture and replay the same collectives
/// together.
class StepGraph {
 public:
  /// Captures the GPU work of `step` and the phases that it ends, without running that work. `step`
  /// must have run before. Throws CaptureError if the capture fails, or if it would leave too
  /// little memory to run the step without the graph.
  StepGraph(Timeline& timeline, const std::function<void()>& step);
  ~StepGraph();

  /// Replays the graph. Its collectives must be those of `communicator`, whose deadline still
  /// applies.
  void replay(Communicator& communicator);

 private:
  Timeline& timeline_;
  std::unique_ptr<CudaGraph> graph_;
  std::vector<Phase> phases_;
};

}  // namespace yoke
