#pragma once

#include <functional>
#include <optional>
#include <string>

#include "trainer/engine/feeder.hpp"
#include "yoke/torch/timeline.hpp"

namespace yoke::trainer {

/// Runs steps of one shape: eagerly at first, so that kernels are chosen and NCCL connects, and then from a CUDA graph.
/// If any rank cannot capture it, all stay eager.
class Replayer {
 public:
  /// Takes its input on the device, and returns the loss.
  using Step = std::function<at::Tensor(const RawBatch&)>;

  Replayer(World& world, Timeline& timeline, c10::Device device);

  /// Collective. `undo` clears what a capture that failed half way has left of the step.
  at::Tensor run(const RawBatch& input, const Step& step, const std::function<void()>& undo);

  /// Collective: the shape is about to change.
  void forget();

  [[nodiscard]] std::int64_t replays() const { return replays_; }
  /// Why there will be no graph, on every rank; else empty.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  void capture(const Step& step);

  World& world_;
  Timeline& timeline_;
  c10::Device device_;
  int eager_runs_ = 0;
  std::int64_t replays_ = 0;
  std::string failure_;
  RawBatch input_;
  std::optional<StepGraph> graph_;
  at::Tensor loss_;
};

}  // namespace yoke::trainer
