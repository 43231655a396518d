#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "runtime/training/policy.hpp"
#include "yoke/pacer.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::training {

/// Says what the controller can do about the validation that follows an epoch's batches.
enum class Validation : std::uint8_t {
  /// The front polls RunController::wants_stop() while it validates, and remembers in its
  /// checkpoints which training step it has validated.
  interruptible,
  /// It is the user's own code. Nothing can be saved or stopped until it returns.
  opaque,
};

/// What the user is told to do, in the words of the front that they use.
struct Advice {
  std::string more_epochs;   ///< As in "raise --epochs".
  std::string more_steps{};  ///< As in "raise --steps", if the front has a limit on steps.
  std::string resume;        ///< As in "run it again with --out", before the folder's name.
  std::string divergence;    ///< A sentence such as "Lower --lr".
};

/// What a front tells the run controller about its run. It is the same on all ranks.
struct RunSpec {
  std::string model;
  std::int64_t parameters = 0;
  double peak_learning_rate = 0;

  std::int64_t epochs = 1;
  std::int64_t epoch_size = 0;
  std::int64_t max_steps = std::numeric_limits<std::int64_t>::max();
  bool drop_last = false;

  RunPolicy policy{};
  Validation validation = Validation::interruptible;
  PacerOptions pace{};
  Workload workload{};
  bool trace = false;
  Advice advice{};
};

/// Returns the size of the global batch that begins at `position`, or 0 at the end of the epoch.
constexpr std::int64_t batch_size_at(std::int64_t position, std::int64_t epoch_size,
                                     std::int64_t global_batch, bool drop_last) {
  const auto left = epoch_size - position;
  if (left >= global_batch) return global_batch;
  return drop_last ? 0 : left;
}

}  // namespace yoke::training
