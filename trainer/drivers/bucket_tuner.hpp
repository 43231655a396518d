#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke::trainer {

/// Times some sizes of bucket over a run's own training steps, one after another.
class BucketTuner {
 public:
  /// It starts with the `usual` size, which another must clearly beat.
  BucketTuner(std::int64_t usual, std::int64_t total_bytes);

  /// Takes the phases of some whole steps at bytes(). Once there are enough, it returns their
  /// median time, and the caller must pass the slowest rank's to advance().
  std::optional<double> add(const std::vector<Span>& spans);
  void advance(double seconds);

  /// Returns the size to try, or in the end the best.
  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] bool is_done() const { return results_.size() == sizes_.size(); }
  /// Returns how many times as fast as the usual size the best is.
  [[nodiscard]] double gain() const { return results_.front() / results_[best_]; }
  [[nodiscard]] std::size_t sizes() const { return sizes_.size(); }

 private:
  std::vector<std::int64_t> sizes_;
  std::vector<double> results_, steps_;
  std::size_t best_ = 0;
};

}  // namespace yoke::trainer
