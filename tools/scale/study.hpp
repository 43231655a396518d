#pragma once

// From the times on some numbers of GPUs to a recommendation.

#include <optional>
#include <string>
#include <vector>

namespace yoke::tools {

struct Measurement {
  int gpus = 0;
  double hours = 0;         ///< for the whole run
  double global_batch = 0;  ///< 0 if it is not known, and then taken to be the same on any number
};

struct Count {
  int gpus = 0;
  double hours = 0, speed_up = 0, efficiency = 0;  ///< against the fewest GPUs that were measured
  bool predicted = false;
};

struct Study {
  std::vector<Count> counts;  ///< those measured, then twice and four times the largest if there are several
  int recommended = 0;
  std::string reason;
  /// What the model gives for the largest count when it is fitted to the others. That takes three counts.
  std::optional<double> hours_if_left_out;
};

/// The counts must differ. The global batch grows with them up to `batch_limit`.
Study study(std::vector<Measurement> measured, std::optional<double> batch_limit, double least_efficiency);

/// As in "45 s", "12.5 min" or "53.0 h".
std::string duration_text(double hours);

}  // namespace yoke::tools
