#pragma once

#include "runtime/torch/parallel/keeper.hpp"
#include "yoke/pacer.hpp"
#include "yoke/torch/timeline.hpp"

namespace yoke::parallel {

/// The account of one start's steps, and what happens between two stretches of them: saves, summaries and stops. What
/// is not marked otherwise is collective.
class Stretches {
 public:
  Stretches(World& world, Keeper& keeper, const Replica& replica, const DataParallelOptions& options,
            std::int64_t gradient_bytes);

  // Not collective:

  void begin_epoch();
  void end_phase(Phase phase) { timeline_.end(phase); }
  void add_samples(std::int64_t own) { own_samples_ += own; }
  /// That which the course has just reached. `loss` is on the device, or undefined.
  void add_step(double rate, const at::Tensor& loss);

  /// After a step that is not the epoch's last.
  void end_if_due();
  /// After the epoch's batches. `unify` runs before anything is saved. Nothing is unless `settled`: a checkpoint holds
  /// no gradients, so one can only follow a step.
  void end_epoch(bool settled, const std::function<void()>& unify);
  /// Saves or stops, as the ranks agreed at the end of the last stretch.
  void act(bool settled);
  /// Saves, and gives the verdict.
  void conclude(const std::string& status);

 private:
  void begin();
  bool end(bool epoch_is_over);
  void save(bool wait);
  void note_pause(Phase phase);

  World& world_;
  Keeper& keeper_;
  Course& course_ = keeper_.course();
  at::Tensor no_loss_;
  Pacer pacer_;
  Timeline timeline_;
  Telemetry telemetry_;
  double paused_at_ = seconds_now();
  double epoch_ended_at_ = 0, validation_seconds_ = 0;  ///< 0 until this start has seen one

  // Of the stretch:
  std::int64_t last_step_ = 0, own_samples_ = 0;
  std::vector<StepRecord> records_;
  std::vector<at::Tensor> losses_;
  Pacer::Decision due_;
};

}  // namespace yoke::parallel
