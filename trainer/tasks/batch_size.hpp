#pragma once

// What is decided by probing batch sizes on the device.

#include <map>

#include "trainer/tasks/previous_run.hpp"

namespace yoke::trainer {

/// Collective: sets the global batch, the micro-batch and the learning rate. A resumed run keeps
/// its own unless the flags change them. Returns why the batch is what it is, if that needs saying.
std::string settle_batch_and_learning_rate(World& world, Settings& settings, const Options& options,
                                           const Recipe& recipe, std::int64_t epoch_size,
                                           const std::optional<PreviousRun>& previous,
                                           const BatchProbe& probe);

/// Finds out, for the verdict, whether a larger batch would train much faster.
class LargerBatchTrial {
 public:
  /// Takes the phases of a sync interval's training steps.
  void add(const std::vector<Span>& spans);

  /// Collective: compares `local_batch` with a larger one of at most `most`. Returns nothing if the
  /// steps are long enough already, or if there is no room for a much larger batch.
  std::optional<Workload::LargerBatch> run(World& world, std::int64_t local_batch,
                                           std::int64_t most, const BatchProbe& probe);

 private:
  std::map<Phase, double> shortest_;  ///< These are seconds, on this rank.
};

}  // namespace yoke::trainer
