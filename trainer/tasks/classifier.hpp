#pragma once

#include "runtime/torch/step/reducer.hpp"
#include "runtime/torch/step/train_step.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/data/data_loader.hpp"
#include "trainer/graph/network.hpp"
#include "trainer/tasks/weight_average.hpp"
#include "yoke/torch/optimizer.hpp"

namespace yoke::trainer {

/// Trains a network to classify a loader's images: the loss and the optimizer, on a TrainStep.
class Classifier {
 public:
  struct Step {
    std::int64_t number = 0;
    std::int64_t micro_batches = 1;  ///< So many are taken from the loader.
    double learning_rate = 0;
    double run_fraction = 0;
    /// Every rank has its usual number of samples, and at least one. The step may be replayed.
    bool regular = false;
  };

  struct Outcome {
    at::Tensor loss;  ///< This is the sum over this rank's samples, still on the device.
    std::int64_t unreadable_samples = 0;
  };

  /// `settings` and `kernels` are read as the run goes on. With `use_graph`, regular steps are
  /// replayed from a CUDA graph.
  Classifier(World& world, const Network& network, DataLoader& loader, const Settings& settings,
             const kernels::KernelSet& kernels, bool use_graph);

  /// Sets what each sample's loss is multiplied by. It must come before the first training step.
  void set_sample_weight(double weight) { sample_weight_.fill_(weight); }

  /// Weighs each class of the training set alike. It too must come before the first step.
  void balance_classes(const Dataset& data);

  /// Collective.
  Outcome train_step(const Step& step);

  /// Collective: is a BatchProbe on images of noise. It leaves the network as it was.
  std::optional<double> probe_batch(std::int64_t samples, bool precisely);

  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }
  /// Returns null without --ema.
  [[nodiscard]] const WeightAverage* average() const { return average_.get(); }
  /// The training steps end their phases on this.
  Timeline& timeline() { return timeline_; }
  /// Returns null if no CUDA graph is used.
  step::CudaGraphRunner* graph_runner() { return step_.graph_runner(); }

 private:
  step::TrainStep::Hooks hooks();
  void set_inputs(const Step& step);
  bool is_whole_everywhere(std::int64_t unreadable);
  step::Loss micro_batch_loss(const step::Tensors& on_device);
  step::Loss cross_entropy(const Batch& batch, const BatchNormSync& sync);
  [[nodiscard]] at::Tensor loss_of(const at::Tensor& head, const Batch& batch) const;
  std::optional<double> probe_alone(std::int64_t samples, bool precisely);
  double time_passes(const Batch& batch, bool precisely);

  World& world_;
  const Network& network_;
  DataLoader& loader_;
  const Settings& settings_;
  const kernels::KernelSet& kernels_;
  c10::Device device_;
  step::Reducer reducer_;
  Optimizer optimizer_;
  std::unique_ptr<WeightAverage> average_;
  at::Tensor zero_;
  at::Tensor class_weights_;  ///< It is undefined if all samples have the same weight.
  /// What varies between steps is on the device, where a CUDA graph reads it anew.
  at::Tensor sample_weight_, learning_rate_, run_fraction_;
  Timeline timeline_;
  step::TrainStep step_;
};

}  // namespace yoke::trainer
