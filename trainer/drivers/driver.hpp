#pragma once

#include <memory>

#include "runtime/training/run_controller.hpp"
#include "trainer/tasks/job.hpp"

namespace yoke::trainer {

/// Trains on an epoch's batches in one of the ways that the ranks can share them. All its calls but
/// the const ones are collective.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Trains until the controller has no more batches in this epoch.
  virtual void train_batches() = 0;

  // These do what RunCallbacks says.
  void begin_interval() { timeline_.start(); }
  virtual training::IntervalResult end_interval();
  virtual void on_interval() {}
  virtual void measure_for_verdict(Telemetry& /*telemetry*/) {}

  /// Gives every rank the same, whole weights.
  virtual void gather_weights() {}
  /// Returns on rank 0 what one optimizer over the whole model would hold. So a checkpoint resumes
  /// under any driver.
  virtual NamedTensors gather_optimizer_state() = 0;
  [[nodiscard]] virtual std::int64_t replayed_steps() const { return 0; }

 protected:
  Driver(TrainingJob& job, training::RunController& controller, Timeline& timeline)
      : job_(job), controller_(controller), timeline_(timeline) {}

  /// Each sample's loss is multiplied by `ranks` over the global batch.
  void prepare_loss(ClassificationLoss& loss, int ranks) const;
  /// Returns the samples in this epoch's order, which is the same on all ranks.
  [[nodiscard]] Samples epoch_order() const;
  /// Returns the micro-batches that are left in the epoch, of the part that `own` gives of each
  /// global batch. It sets `micro_batches_`.
  std::deque<Samples> rest_of_epoch(const std::function<Range(std::int64_t batch)>& own);
  /// Describes the training step that is so many after the next.
  [[nodiscard]] Classifier::Step step_after(std::int64_t steps) const;
  /// Returns the mean state of the ranks' own optimizers, on the host.
  NamedTensors mean_over_ranks(const Optimizer& optimizer);

  TrainingJob& job_;
  training::RunController& controller_;
  Timeline& timeline_;
  World& world_ = job_.world;
  RunState& state_ = job_.state;
  const training::TrainState& train_ = state_.train;
  const Settings& settings_ = state_.settings;
  std::deque<std::int64_t> micro_batches_;  ///< Each step that is left in the epoch has so many.
  std::vector<at::Tensor> losses_;          ///< These are of the sync interval's steps.
};

/// Every rank has the whole model, and all take each step together.
std::unique_ptr<Driver> make_synchronous_driver(TrainingJob& job,
                                                training::RunController& controller);
std::unique_ptr<Driver> make_asynchronous_driver(TrainingJob& job,
                                                 training::RunController& controller);
std::unique_ptr<Driver> make_pipeline_driver(TrainingJob& job, training::RunController& controller);

}  // namespace yoke::trainer
