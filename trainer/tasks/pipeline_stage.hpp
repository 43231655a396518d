#pragma once

#include <deque>

#include "runtime/torch/step/flat_tensors.hpp"
#include "trainer/pipeline/stage_link.hpp"
#include "trainer/tasks/evaluation.hpp"
#include "trainer/tasks/pipeline_planner.hpp"

namespace yoke::trainer {

/// This rank's part of a pipeline. It does for its layers what a Classifier does for a whole
/// network. Only a first stage takes batches from the loader, and only a last one has a loss.
///
/// Every rank has the whole network on its host. The other stages' weights there are out of date,
/// except after gather_weights().
class PipelineStage {
 public:
  /// Collective. It moves this stage's weights to the device.
  PipelineStage(World& world, Network& network, DataLoader& loader, const Settings& settings,
                const kernels::KernelSet& kernels, pipeline::Placement placement);

  [[nodiscard]] bool is_first() const { return stage_ == 0; }
  /// Returns this rank's index in ranks_by_place().
  [[nodiscard]] int place() const { return replica_ * stages_ + stage_; }
  /// Returns what this replica takes of a batch: the shards of as many ranks as it has.
  [[nodiscard]] Range shard(std::int64_t batch) const;

  /// Collective.
  Classifier::Outcome train_step(const Classifier::Step& step);
  /// Collective: is an Evaluation::Pass.
  bool evaluate(const Samples& samples, const Evaluation::Consumer& use,
                const std::function<bool()>& interrupted);

  /// Collective.
  void gather_weights() const;
  /// Collective: returns that of all stages on rank 0.
  [[nodiscard]] NamedTensors gather_optimizer_state() const;
  /// Returns this stage's own state, to be copied into.
  [[nodiscard]] NamedTensors optimizer_state() const;
  /// Returns each batch-norm statistic's weight in the mean over the ranks, on the CPU.
  [[nodiscard]] at::Tensor weights_of_statistics(std::int64_t batch) const;

  ClassificationLoss& loss() { return loss_; }
  Timeline& timeline() { return timeline_; }

 private:
  using Values = pipeline::Values;

  /// A micro-batch between its two passes. All is empty if it has no samples.
  struct InFlight {
    Values received{}, sent{};
    step::Loss loss{};
  };

  Values pass_on(std::optional<pipeline::StageLink>& link, const Values* out, bool receives);
  Values load(std::int64_t& unreadable);
  [[nodiscard]] Values run(Mode mode, const Values& received) const;
  InFlight forward(Values received);
  Values backward(const InFlight& batch, const Values& gradients);
  void update(double learning_rate);
  void clip_gradients(const std::vector<at::Tensor>& gradients);

  World& world_;
  const Network& network_;
  DataLoader& loader_;
  const Settings& settings_;
  const kernels::KernelSet& kernels_;
  const pipeline::Placement placement_;
  const c10::Device device_ = loader_.device();
  const int stages_ = settings_.parallel.stages;
  const std::vector<int> ranks_;  ///< These are all ranks, a replica after another.
  int stage_ = 0, replica_ = 0;
  std::optional<pipeline::StageLink> previous_, next_;
  Communicator* replicas_ = nullptr;  ///< This is null if there is only one.

  std::vector<at::Tensor> trained_;
  std::optional<step::FlatTensors> gradients_;
  std::optional<Optimizer> optimizer_;
  ClassificationLoss loss_;
  at::Tensor run_fraction_;
  Timeline timeline_{device_};
};

}  // namespace yoke::trainer
