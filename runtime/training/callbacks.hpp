#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "yoke/run_folder.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::training {

/// What one rank has done in a sync interval.
struct IntervalResult {
  Stretch timing;  ///< The controller fills in the samples.
  /// This rank's part of each training step's loss. The parts of all ranks add up to the sum over
  /// the batch under Weighting::per_sample, and to the mean under Weighting::per_step.
  std::vector<double> losses;
  /// This rank has trained on so many samples, if the BatchSharding does not tell.
  std::optional<std::int64_t> samples{};
};

/// What all ranks together have done in a sync interval.
struct IntervalReport {
  std::vector<StepRecord> steps;
  std::int64_t unreadable_samples = 0;
};

/// All that the run controller sees of a model. Every rank gets the same calls in the same order,
/// so any of them may be collective, except where it says otherwise.
class RunCallbacks {
 public:
  virtual ~RunCallbacks() = default;

  /// Starts the clock of a sync interval.
  virtual void begin_interval() = 0;
  /// Waits for the device to finish the interval's training steps.
  virtual IntervalResult end_interval() = 0;
  /// Is called once those steps are in the TrainState, and before anything is saved.
  virtual void on_interval(const IntervalReport& /*report*/) {}
  /// Is called after an epoch's last interval, and before anything is saved.
  virtual void on_last_batch() {}
  /// Is called between the last checkpoint and the verdict of a run that is done.
  virtual void measure_for_verdict(Telemetry& /*telemetry*/) {}
  /// Rewords a verdict with what only the front knows, and returns notes to follow it. It is not
  /// collective.
  virtual std::vector<std::string> amend_verdict(Verdict& /*verdict*/) const { return {}; }

  /// Returns when the device has done all that it was given, and each rank has all the weights.
  virtual void synchronize() = 0;
  /// Returns the name of a parameter that has become NaN or infinite, or "". Only rank 0 is asked.
  virtual std::string find_non_finite_parameter() = 0;
  /// Returns a checksum of this rank's parameters.
  virtual std::string weights_digest() = 0;

  /// Gathers what a checkpoint holds, and returns the function with which rank 0 encodes it.
  virtual std::function<Checkpoint()> gather_checkpoint() = 0;
  /// Does the same for model.safetensors.
  virtual std::function<std::string()> gather_model_file() = 0;
  /// Returns the front's own keys of summary.json, as a JSON object. Only rank 0 is asked.
  virtual std::string summary_keys() { return "{}"; }

  /// Returns the training step with the best score, whose checkpoint is kept, or -1.
  [[nodiscard]] virtual std::int64_t best_step() const { return -1; }
  /// Shows the user a line of the run's account.
  virtual void say(const std::string& line) = 0;
};

}  // namespace yoke::training
