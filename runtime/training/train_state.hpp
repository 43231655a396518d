#pragma once

#include <cstdint>
#include <optional>

namespace yoke::training {

/// How far a run has come. It is the same on all ranks, and each front stores it in its
/// checkpoints.
struct TrainState {
  std::int64_t step = 0;      ///< The number of training steps that have finished.
  std::int64_t epoch = 0;     ///< Epochs count from 0.
  std::int64_t position = 0;  ///< The samples of this epoch's order that have been used.
  std::int64_t samples_seen = 0;

  /// The training loss of the last epoch that had a training step. Its weight counts samples or
  /// training steps, as RunPolicy::weighting says.
  double loss_sum = 0;
  std::int64_t loss_weight = 0;
  std::int64_t loss_epoch = 0;

  void next_epoch() {
    ++epoch;
    position = 0;
  }

  /// Adds to the loss of the current epoch.
  void add_loss(double sum, std::int64_t weight) {
    if (loss_epoch != epoch) {
      loss_epoch = epoch;
      loss_sum = 0;
      loss_weight = 0;
    }
    loss_sum += sum;
    loss_weight += weight;
  }

  [[nodiscard]] std::optional<double> mean_loss() const {
    if (loss_weight == 0) return std::nullopt;
    return loss_sum / static_cast<double>(loss_weight);
  }
};

}  // namespace yoke::training
