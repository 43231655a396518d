#pragma once

// A scaling study turns the times on several numbers of GPUs into a recommendation.

#include <optional>
#include <string>
#include <vector>

namespace yoke::tools {

struct Measurement {
  int gpus = 0;
  double hours = 0;         ///< This is the time of the whole run.
  double global_batch = 0;  ///< 0 means unknown. The batch is then assumed to be constant.
};

struct ScalingPoint {
  int gpus = 0;
  double hours = 0;
  /// Both are relative to the smallest number of GPUs that was measured.
  double speed_up = 0, efficiency = 0;
  bool predicted = false;
  double global_batch = 0;
};

struct Study {
  /// The measured points come first. If there are several, predictions follow for twice and four
  /// times the largest number of GPUs.
  std::vector<ScalingPoint> counts;
  int recommended = 0;
  std::string reason;
  /// This is the prediction for the largest measured point from a fit to the others. It needs at
  /// least three measured points.
  std::optional<double> hours_if_left_out;
  std::optional<double> noise_scale;  ///< This is the gradient noise scale, in samples.

  // These two need a noise scale.
  /// Allows for the samples that a larger batch needs to reach the same accuracy.
  [[nodiscard]] double speed_up_to_accuracy(const ScalingPoint& point) const;
  /// Returns the number of GPUs past which that grows by under a tenth.
  [[nodiscard]] int most_useful_gpus() const;
};

/// Each measurement must have a different number of GPUs. The global batch is assumed to grow with
/// that number, up to `batch_limit`.
Study study(std::vector<Measurement> measured, std::optional<double> batch_limit,
            double least_efficiency);

/// Formats a duration as in "45 s", "12.5 min" or "53.0 h".
std::string duration_text(double hours);

}  // namespace yoke::tools
