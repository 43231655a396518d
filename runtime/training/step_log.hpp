#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/training/callbacks.hpp"
#include "runtime/training/policy.hpp"
#include "runtime/training/train_state.hpp"

namespace yoke::training {

/// A training step as one rank knows it before the device has finished it.
struct StepResult {
  double learning_rate = 0;
  bool has_loss = true;                 ///< A program need not show its loss to yoke.
  std::int64_t unreadable_samples = 0;  ///< This rank had to leave these out.
};

/// Holds the training steps of a sync interval until the ranks have added up their losses.
class StepLog {
 public:
  explicit StepLog(Weighting weighting) : weighting_(weighting) {}

  /// Records the training step that `state` has just reached, on a global batch of that size.
  void add(const TrainState& state, std::int64_t batch, const StepResult& result);

  /// Returns this rank's numbers for the all-reduce, given its part of each step's loss.
  [[nodiscard]] std::vector<double> contribution(const std::vector<double>& losses) const;

  /// Returns the index of the first step whose loss is not finite. `totals` is the result of that
  /// all-reduce.
  [[nodiscard]] std::optional<std::size_t> first_non_finite(std::span<const double> totals) const;

  /// Empties the log into `state` and the report. If the run has `diverged_at` an index, the later
  /// steps are dropped, and `state` is taken back to that one and has no mean loss.
  IntervalReport commit(std::span<const double> totals, TrainState& state,
                        std::optional<std::size_t> diverged_at);

 private:
  struct Entry {
    StepRecord record;
    std::int64_t batch = 0;
    StepResult result;
  };

  Weighting weighting_;
  std::vector<Entry> entries_;
};

}  // namespace yoke::training
