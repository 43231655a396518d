#pragma once

#include <algorithm>
#include <bitset>
#include <span>
#include <vector>

namespace yoke::telemetry {

/// Finds stragglers: the ranks whose own work is slower than the other ranks' in nearly every
/// measurement. Noise slows each rank only now and then, so it does not count.
class StragglerDetector {
 public:
  /// A rank is slow in a measurement if it takes over `factor` times as long as the median rank.
  explicit StragglerDetector(int ranks, double factor = 1.5) : ranks_(ranks), factor_(factor) {}

  /// Adds a measurement. Returns the ranks that were slow in 18 of the last 20, but each rank only
  /// once.
  std::vector<int> add(std::span<const double> seconds_per_sample) {
    const double median_time = median(seconds_per_sample);
    if (*std::ranges::min_element(seconds_per_sample) <= 0) return {};  // a rank had no samples
    std::vector<bool> slow;
    for (const double seconds : seconds_per_sample) slow.push_back(seconds > factor_ * median_time);
    return add_findings(slow);
  }

  /// Does as add() for a measurement in which the caller has found the slow ranks.
  std::vector<int> add_findings(const std::vector<bool>& slow) {
    ++measurements_;
    std::vector<int> newly_slow;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      auto& rank = ranks_[i];
      rank.recent <<= 1;
      rank.recent[0] = slow[i];
      if (rank.recent[0]) ++rank.slow;
      if (rank.reported || rank.recent.count() + 2 < rank.recent.size()) continue;
      rank.reported = true;
      newly_slow.push_back(static_cast<int>(i));
    }
    return newly_slow;
  }

  /// Returns the ranks that were slow in four fifths of all measurements, once there are eight.
  [[nodiscard]] std::vector<int> slow_throughout() const {
    return ranks_where([&](const Rank& rank) { return is_mostly_slow(rank); });
  }

  /// Returns the ranks of slow_throughout(), and those that add() has returned.
  [[nodiscard]] std::vector<int> slow_at_some_time() const {
    return ranks_where([&](const Rank& rank) { return rank.reported || is_mostly_slow(rank); });
  }

  /// Returns the median. Of two middle values, it returns the lower.
  static double median(std::span<const double> values) {
    std::vector sorted(values.begin(), values.end());
    const auto middle = sorted.begin() + (std::ssize(sorted) - 1) / 2;
    std::nth_element(sorted.begin(), middle, sorted.end());
    return *middle;
  }

 private:
  struct Rank {
    std::bitset<20> recent;
    long slow = 0;
    bool reported = false;
  };

  [[nodiscard]] bool is_mostly_slow(const Rank& rank) const {
    return measurements_ >= 8 && 5 * rank.slow >= 4 * measurements_;
  }

  template <class Test>
  [[nodiscard]] std::vector<int> ranks_where(Test test) const {
    std::vector<int> found;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      if (test(ranks_[i])) found.push_back(static_cast<int>(i));
    }
    return found;
  }

  std::vector<Rank> ranks_;
  double factor_;
  long measurements_ = 0;
};

}  // namespace yoke::telemetry
