#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/training/policy.hpp"
#include "yoke/scaling.hpp"

namespace yoke::training {

/// Divides each global batch among the ranks: evenly at first, and by their speed once rebalanced.
class BatchSharding {
 public:
  BatchSharding(std::int64_t global_batch, int ranks, const RunPolicy& policy);

  [[nodiscard]] std::int64_t global_batch() const { return global_batch_; }
  /// Returns the number of samples that each rank takes of a full batch.
  [[nodiscard]] const std::vector<std::int64_t>& local_batches() const { return local_batches_; }
  [[nodiscard]] std::int64_t smallest() const;
  [[nodiscard]] std::int64_t largest() const;

  /// Returns a rank's part of a batch, which may be the epoch's short last one. It may be empty.
  [[nodiscard]] Range shard(std::int64_t batch, int rank) const;
  /// Returns the same, but a rank with no samples gets those of the last rank that has any.
  [[nodiscard]] Range shard_or_stand_in(std::int64_t batch, int rank) const;

  /// Returns what the sum of a batch's losses is divided by before the backward pass.
  [[nodiscard]] std::int64_t loss_divisor(std::int64_t batch) const;
  /// Returns a rank's weight in the average of the buffers. The ranks' weights add up to one.
  [[nodiscard]] double buffer_weight(std::int64_t epoch_size, int rank) const;

  /// Takes each rank's latest measurement, and returns whether the local batches have changed.
  /// Each stays between 1 and `most`. They change ever less often, and only for a clear gain,
  /// because kernels must then be chosen and captured anew.
  bool rebalance(const std::vector<double>& seconds_per_sample, std::int64_t most);

 private:
  [[nodiscard]] int ranks() const { return static_cast<int>(local_batches_.size()); }
  [[nodiscard]] int ranks_with_samples(std::int64_t batch) const;

  std::int64_t global_batch_;
  RunPolicy policy_;
  std::vector<std::int64_t> local_batches_;
  bool even_ = true;
  std::vector<std::vector<double>> measured_;  ///< Each rank's times since the last decision.
  std::size_t measurements_needed_ = 3;
};

/// Returns the note for a run that resumes on another number of ranks with its stored batch.
std::string describe_resize(int ranks, int stored_ranks, std::int64_t global_batch,
                            bool keeps_learning_rate);

}  // namespace yoke::training
