#pragma once

#include "runtime/torch/step/reducer.hpp"
#include "runtime/torch/step/weight_sync.hpp"
#include "trainer/tasks/learning.hpp"
#include "trainer/tasks/weight_average.hpp"

namespace yoke::trainer {

/// Trains a network to classify a loader's images: the loss and the optimizer, on a TrainStep.
/// By default a step sums the ranks' gradients. Under any other strategy, it uses this rank's own.
class Classifier {
 public:
  struct Step {
    std::int64_t number = 0;
    int shard = 0;                   ///< This part of the global batch has its own dropout.
    std::int64_t micro_batches = 1;  ///< So many are taken from the loader.
    double learning_rate = 0;
    double run_fraction = 0;
    /// Every rank has its usual number of samples, and a graph runner that has not failed.
    bool may_replay = false;
  };

  struct Outcome {
    at::Tensor loss;  ///< This is the sum over this rank's samples, still on the device.
    std::int64_t unreadable_samples = 0;
  };

  /// `settings` and `kernels` are read as the run goes on. With `use_graph`, steps can be
  /// replayed from a CUDA graph.
  Classifier(World& world, const Network& network, DataLoader& loader, const Settings& settings,
             const kernels::KernelSet& kernels, bool use_graph);

  /// Collective.
  Outcome train_step(const Step& step);

  /// Collective: is a BatchProbe on images of noise. It leaves the network as it was.
  std::optional<double> probe_batch(std::int64_t samples, bool precisely);

  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }
  ClassificationLoss& loss() { return loss_; }
  // Each of these two is null unless the strategy has it.
  step::Reducer* reducer() { return reducer_.get(); }
  [[nodiscard]] const step::WeightSync* weight_sync() const { return weight_sync_.get(); }
  /// Returns null without --ema.
  [[nodiscard]] const WeightAverage* average() const { return average_.get(); }
  /// The training steps end their phases on this.
  Timeline& timeline() { return timeline_; }
  /// Returns null if no CUDA graph is used.
  step::CudaGraphRunner* graph_runner() { return step_.graph_runner(); }

 private:
  step::TrainStep::Hooks hooks();
  void clear_gradients();
  void set_inputs(const Step& step);
  bool is_whole_everywhere(std::int64_t unreadable);
  step::Loss micro_batch_loss(const step::Tensors& on_device);
  step::Loss cross_entropy(const Batch& batch, const BatchNormSync& sync);
  std::optional<double> probe_alone(std::int64_t samples, bool precisely);
  double time_passes(const Batch& batch, bool precisely);

  World& world_;
  const Network& network_;
  DataLoader& loader_;
  const Settings& settings_;
  const kernels::KernelSet& kernels_;
  c10::Device device_;
  std::unique_ptr<step::Reducer> reducer_;
  std::unique_ptr<step::WeightSync> weight_sync_;
  ClassificationLoss loss_;
  Optimizer optimizer_;
  std::unique_ptr<WeightAverage> average_;
  at::Tensor zero_;
  /// What varies between steps is on the device, where a CUDA graph reads it anew.
  at::Tensor learning_rate_, run_fraction_;
  Timeline timeline_;
  step::TrainStep step_;
};

}  // namespace yoke::trainer
