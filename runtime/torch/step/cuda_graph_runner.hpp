#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "yoke/torch/timeline.hpp"

namespace yoke::step {

using Tensors = std::vector<at::Tensor>;
using MicroBatches = std::vector<Tensors>;

/// Returns the tensors on `device`, without waiting for it.
Tensors to_device(const Tensors& tensors, c10::Device device);

/// Returns whether the ranks' device and its collectives can be captured in a CUDA graph.
bool can_use_cuda_graphs(World& world);

/// Runs training steps of one shape. The first few are eager, so that kernels are chosen and NCCL
/// connects, and the rest are replayed from a CUDA graph. If any rank cannot capture, all ranks
/// stay eager.
class CudaGraphRunner {
 public:
  /// Returns the loss. While `capturing`, its inputs are on the device already, the device runs
  /// nothing, and the step must make no collective call on the host.
  using Step = std::function<at::Tensor(const MicroBatches& inputs, bool capturing)>;

  CudaGraphRunner(World& world, Timeline& timeline, c10::Device device);

  /// Collective. `undo` clears what a capture that failed half way has left behind.
  at::Tensor run(const MicroBatches& inputs, const Step& step, const std::function<void()>& undo);

  /// Collective: drops the graph and warms up anew, because the step is about to change.
  void reset();

  [[nodiscard]] bool has_graph() const { return graph_.has_value(); }
  [[nodiscard]] std::int64_t replays() const { return replays_; }
  /// Returns why there will be no graph, or "". It is the same on every rank.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  void capture(const MicroBatches& inputs, const Step& step);

  World& world_;
  Timeline& timeline_;
  c10::Device device_;
  int eager_steps_ = 0;
  std::int64_t replays_ = 0;
  std::string failure_;
  MicroBatches graph_inputs_;
  std::optional<StepGraph> graph_;
  at::Tensor graph_loss_;
};

}  // namespace yoke::step
