#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace yoke::trainer {

/// Finds the ranks whose own work is much slower than the others', nearly every time that it is measured.
class Stragglers {
 public:
  explicit Stragglers(int ranks) : slow_(ranks) {}

  void add(std::span<const double> seconds_per_sample) {
    std::vector sorted(seconds_per_sample.begin(), seconds_per_sample.end());
    std::sort(sorted.begin(), sorted.end());
    if (sorted.front() <= 0) return;  // a rank had no samples
    ++measured_;
    for (std::size_t rank = 0; rank < slow_.size(); ++rank) {
      if (seconds_per_sample[rank] > 1.5 * sorted[(sorted.size() - 1) / 2]) ++slow_[rank];
    }
  }

  [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> found;
    for (std::size_t rank = 0; rank < slow_.size() && measured_ >= 8; ++rank) {
      if (5 * slow_[rank] >= 4 * measured_) found.push_back(static_cast<int>(rank));
    }
    return found;
  }

 private:
  std::vector<long> slow_;
  long measured_ = 0;
};

}  // namespace yoke::trainer
