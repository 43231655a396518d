#pragma once

#include <algorithm>
#include <bitset>
#include <span>
#include <vector>

namespace yoke::telemetry {

/// Finds the ranks whose own work is slower than the others' nearly every time that it is measured. Noise slows each
/// rank now and then, and so does not count.
class Stragglers {
 public:
  /// A rank is slow when it takes `factor` times as long as the median rank.
  Stragglers(int ranks, double factor) : ranks_(ranks), factor_(factor) {}

  /// Returns the ranks that have now been slow for a while, each only once.
  std::vector<int> add(std::span<const double> seconds_per_sample) {
    const double usual = median(seconds_per_sample);
    if (*std::ranges::min_element(seconds_per_sample) <= 0) return {};  // a rank had no samples
    ++measured_;
    std::vector<int> fresh;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      auto& rank = ranks_[i];
      (rank.recent <<= 1)[0] = seconds_per_sample[i] > factor_ * usual;
      rank.slow += rank.recent[0] ? 1 : 0;
      if (rank.named || rank.recent.count() + 2 < rank.recent.size()) continue;
      rank.named = true;
      fresh.push_back(static_cast<int>(i));
    }
    return fresh;
  }

  /// Those that were slow in four of five measurements.
  [[nodiscard]] std::vector<int> throughout() const {
    return those([&](const Rank& rank) { return is_mostly_slow(rank); });
  }

  /// The same, and those that add() has returned.
  [[nodiscard]] std::vector<int> at_some_time() const {
    return those([&](const Rank& rank) { return rank.named || is_mostly_slow(rank); });
  }

  /// Of two, the lower.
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
    bool named = false;
  };

  [[nodiscard]] bool is_mostly_slow(const Rank& rank) const { return measured_ >= 8 && 5 * rank.slow >= 4 * measured_; }

  template <class Test>
  [[nodiscard]] std::vector<int> those(Test test) const {
    std::vector<int> found;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      if (test(ranks_[i])) found.push_back(static_cast<int>(i));
    }
    return found;
  }

  std::vector<Rank> ranks_;
  double factor_;
  long measured_ = 0;
};

}  // namespace yoke::telemetry
