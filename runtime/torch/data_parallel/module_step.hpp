#pragma once

#include <c10/core/Stream.h>

#include "runtime/torch/data_parallel/dynamic_reducer.hpp"
#include "runtime/torch/data_parallel/replica.hpp"
#include "runtime/torch/step/train_step.hpp"
#include "yoke/torch/data_parallel.hpp"

namespace yoke::data_parallel {

/// Runs a program's loss function through the TrainStep, up to the all-reduce. LibTorch's
/// optimizers keep their learning rate and step count on the host, so they stay outside the graph.
class ModuleStep {
 public:
  /// This rank's part of the global batch at hand.
  struct Batch {
    std::int64_t number = 0;  ///< It counts the batches of this start.
    double weight = 0;        ///< With 0, the samples are another rank's and count for nothing.
    bool may_replay = false;  ///< It must be the same on all ranks.
    std::size_t loss_id = 0;  ///< It changes when the loss function's code does.
  };

  struct Result {
    at::Tensor loss;  ///< This is the mean over this rank's samples.
    bool replayed = false;
  };

  ModuleStep(World& world, const Replica& replica, DynamicReducer& reducer, Timeline& timeline);

  /// Collective: afterwards the parameters have the gradients of the global batch, and no others.
  Result run(const step::Tensors& inputs, const DataParallel::LossFunction& loss,
             const Batch& batch);

 private:
  step::TrainStep::Hooks hooks();
  bool prepare_replay(const step::Tensors& inputs);
  void on_graph_stream(const std::function<void()>& work);
  void say_no_graph(const std::string& why);

  World& world_;
  const Replica& replica_;
  DynamicReducer& reducer_;
  Batch batch_;
  std::optional<c10::Stream> graph_stream_;  ///< It is empty if no graph is used.
  step::TrainStep step_;

  std::vector<std::int64_t> signature_;  ///< That of the step which is warming up, or captured.
  std::vector<bool> used_;               ///< These parameters get a gradient in that step.
  int dropped_graphs_ = 0;
  bool gave_up_ = false;
};

}  // namespace yoke::data_parallel
