#pragma once

#include <cstdint>
#include <vector>

#include "yoke/scaling.hpp"

namespace yoke::trainer {

/// How the global batch is divided among the ranks: evenly, or by their speed.
class Shares {
 public:
  Shares(std::int64_t global_batch, int ranks);

  /// A rank's part of a batch, which may be the short last one.
  [[nodiscard]] Range part(std::int64_t batch, int rank) const;
  [[nodiscard]] const std::vector<std::int64_t>& counts() const { return counts_; }
  [[nodiscard]] std::int64_t smallest() const;
  [[nodiscard]] std::int64_t largest() const;

  /// Takes each rank's latest measurement, and returns whether the shares have changed. Each stays from 1 to `most`.
  /// They change ever less often, and only for a clear gain, as kernels are then chosen and captured anew.
  bool follow(const std::vector<double>& seconds_per_sample, std::int64_t most);

 private:
  std::int64_t global_batch_;
  std::vector<std::int64_t> counts_;
  bool even_ = true;
  std::vector<std::vector<double>> measured_;  ///< for each rank, since the last decision
  std::size_t patience_ = 3;
};

}  // namespace yoke::trainer
