#pragma once

// One training step, over a list of tensors and a loss function. The trainer and
// DataParallel::train_step() both run on it.
//
//     for each micro-batch but the last:  copy in, forward, backward
//     for the last one:  copy in, arm, forward, backward, all-reduce, update
//
// It ends each Phase on the timeline, and nothing in it waits for the device.
//
// Caveat: a step that is replayed from a CUDA graph runs no host code, neither the loss function
// nor the hooks. Whatever varies between steps must be an input, or a tensor at a fixed address.

#include <functional>
#include <optional>

#include "runtime/torch/step/cuda_graph_runner.hpp"

namespace yoke::step {

/// What a forward pass gives.
struct Loss {
  at::Tensor reported;     ///< This is returned to the caller. It must be detached.
  at::Tensor objective{};  ///< backward() is called on this, unless it is undefined.
  at::Tensor gradient{};   ///< This is the objective's gradient, or undefined for 1.
};

/// Takes one micro-batch on the device.
using LossFunction = std::function<Loss(const Tensors& inputs)>;

/// Makes a forward and a backward pass on this rank alone, and returns the reported loss.
at::Tensor forward_backward(const LossFunction& loss, const Tensors& inputs);

class TrainStep {
 public:
  /// What becomes of the gradients.
  struct Hooks {
    std::function<void()> arm_all_reduce;
    /// While `capturing`, it must make no collective call on the host.
    std::function<void(bool capturing)> finish_all_reduce;
    /// It is empty if the optimizer cannot be captured. The caller then steps the optimizer, and
    /// ends Phase::update.
    std::function<void()> update;
    std::function<void()> clear_gradients;
  };

  /// With `use_graph`, the thread must be on a stream that can be captured whenever a step runs.
  TrainStep(World& world, c10::Device device, Timeline& timeline, Hooks hooks, bool use_graph);

  /// Adds the gradients of a micro-batch that is not the step's last.
  void accumulate(const Tensors& inputs, const LossFunction& loss);

  /// Collective: finishes the step with one micro-batch or more, and returns the sum of all its
  /// reported losses. `replayable` must be the same on all ranks. It promises that accumulate() was
  /// not called, and the same shapes and work as in the last replayable step, unless the graph
  /// runner was reset since.
  at::Tensor run(const MicroBatches& inputs, const LossFunction& loss, bool replayable);

  /// Returns null if no graph is used.
  CudaGraphRunner* graph_runner() { return graph_runner_ ? &*graph_runner_ : nullptr; }

 private:
  Tensors copy_in(const Tensors& inputs);
  at::Tensor compute(const Tensors& on_device, const LossFunction& loss);
  at::Tensor finish(const MicroBatches& inputs, const LossFunction& loss, bool capturing);

  World& world_;
  c10::Device device_;
  Timeline& timeline_;
  Hooks hooks_;
  std::optional<CudaGraphRunner> graph_runner_;
  at::Tensor step_loss_;
};

}  // namespace yoke::step
