#pragma once

// The one controller of a training run: epochs, sync intervals, saving, stopping and the verdict.
// It sees the model only through RunCallbacks. A front drives it like this:
//
//     if (!run.start(run.is_finished())) return;
//     do {
//       run.begin_batches();
//       while (run.next_batch_size() > 0) {
//         run.end_batch(train_step());
//         run.sync_if_due();                  // It may save, or save and stop.
//       }
//       run.end_batches();                    // So may this.
//       validate();
//     } while (run.end_epoch());              // So may this.
//     run.finish();
//
// Training steps run in sync intervals of about a third of a second, in which the host never waits
// for the device. The TrainState advances as each step is queued. The step's loss, and whether the
// ranks are to save or stop, are known only at the end of its interval.
//
// Caveats:
// - All ranks make the same calls, as most are collective.
// - A checkpoint holds no gradients, so none is written after a batch without a training step.
// - A stop throws what World::stop() throws, which a front must let pass.

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/training/checkpointer.hpp"
#include "runtime/training/run_spec.hpp"
#include "runtime/training/sharding.hpp"
#include "runtime/training/step_log.hpp"

namespace yoke::training {

/// Returns what summary.json says of any run, without a status and without times.
Summary summarize(const RunSpec& spec, const TrainState& state, const BatchSharding& sharding,
                  const std::filesystem::path& folder);

class RunController {
 public:
  /// Everything but `spec` must outlive the controller.
  RunController(World& world, RunSpec spec, TrainState& state, const BatchSharding& sharding,
                Checkpointer& checkpointer, RunCallbacks& model);

  /// Returns false, having said so, if the run `has_ended` and its folder holds its results.
  bool start(bool has_ended);

  void begin_batches();
  /// Returns the size of the next global batch, or 0 if the epoch or the run has no more.
  [[nodiscard]] std::int64_t next_batch_size() const;
  /// Moves past that batch. With no `step`, its gradients wait for a later batch's.
  void end_batch(const std::optional<StepResult>& step);
  /// Ends the sync interval if it is long enough, and returns whether it did.
  bool sync_if_due();
  /// Ends it now. The epoch must have batches left.
  void sync();
  /// Returns the number of training steps after which sync_if_due() would end it.
  [[nodiscard]] std::int64_t steps_until_sync() const { return last_step_ - state_.step; }
  /// Skips whatever batches the epoch has left.
  void end_batches();

  /// Adds a validation metric to those of a training step, which is the last or the one at hand. It
  /// is not collective.
  void log_metric(std::int64_t step, const std::string& name, double value);
  /// Adds a validation score to the metrics of the last training step, and writes them.
  void log_score(const Score& score);

  /// Follows the validation. Returns false if the run is finished.
  bool end_epoch();
  /// Saves, writes the model and prints the verdict.
  void finish();

  /// Returns whether this rank has a reason to interrupt a validation. It is not collective.
  bool wants_stop() { return pacer_.wants_stop(); }
  /// Saves and stops, once any rank has interrupted the validation.
  [[noreturn]] void stop_validation();

  /// Saves the weights if they are sound, marks the run as failed and stops with `status`. Rank 0
  /// prints its `message`.
  [[noreturn]] void fail(const std::string& message, int status);
  /// Does the same within a sync interval, whose training steps are recorded first.
  [[noreturn]] void fail_before_step(const std::string& message, int status);
  /// Runs `work`, which writes files on rank 0 and makes no collective call. If that throws, the
  /// run fails as above.
  void write_or_fail(const std::function<void()>& work);

  [[nodiscard]] bool is_out_of_epochs() const;
  [[nodiscard]] bool is_finished() const { return is_out_of_epochs() || is_out_of_steps(); }
  /// Returns whether the last batch had no training step.
  [[nodiscard]] bool is_accumulating() const { return accumulating_; }
  /// Estimates the time to the end of the run from this start's pace, validations and saves
  /// included. It is not collective.
  [[nodiscard]] std::optional<double> seconds_left() const;
  /// May be called only after start().
  [[nodiscard]] const Telemetry& telemetry() const { return *telemetry_; }

 private:
  [[nodiscard]] bool is_out_of_steps() const { return state_.step >= spec_.max_steps; }
  [[nodiscard]] bool is_epoch_over() const { return state_.position == spec_.epoch_size; }

  void begin_interval();
  bool end_interval();
  void record_steps(std::span<const double> totals);
  void release_held_step();
  bool must_stop_for_loss();
  [[noreturn]] void diverge(const std::string& what);
  std::string failure_of(const std::function<void()>& work);
  [[noreturn]] void end_as_failed(const std::string& cause, int status);

  void save_or_stop_if_due();
  void save(bool wait);
  std::string save_if_sound(bool wait);
  void flush();
  void publish(const std::string& status);
  void conclude(const std::string& status);
  [[noreturn]] void stop();
  void while_saving(const std::function<void()>& work);
  void end_validation_pause();

  World& world_;
  const RunSpec spec_;
  TrainState& state_;
  const BatchSharding& sharding_;
  Checkpointer& checkpointer_;
  RunCallbacks& model_;
  const std::int64_t first_step_;
  Pacer pacer_;
  std::optional<Telemetry> telemetry_;

  // These describe the current sync interval.
  StepLog steps_;
  std::int64_t last_step_ = 0;
  std::int64_t batches_ = 0;
  std::int64_t own_samples_ = 0;

  std::int64_t recorded_step_ = first_step_;  ///< The metrics have a line for each up to this.
  /// A validation may still add to the newest step's line, and a reader that follows the file would
  /// get that line in two pieces. So it waits for its score, the next step or a checkpoint.
  std::optional<StepRecord> held_step_;
  std::map<std::int64_t, std::vector<std::pair<std::string, double>>> metrics_of_later_steps_;

  /// The time and the samples seen at the end of the first interval, which is slow to begin.
  std::optional<std::pair<double, std::int64_t>> warmed_up_;

  Pacer::Decision due_;
  double learning_rate_ = 0;  ///< That of the last training step whose loss is known.
  bool accumulating_ = false;
  bool warned_of_loss_ = false;
  bool diverged_ = false;  ///< The weights are then past the TrainState, and must not be saved.

  std::optional<double> validating_since_;  ///< It is set outside an epoch's batches.
  std::optional<double> batches_ended_at_;  ///< It is empty until this start has ended an epoch.
  double validation_seconds_ = 0;           ///< The length of the last opaque validation.
};

}  // namespace yoke::training
