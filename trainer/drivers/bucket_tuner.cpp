#include "trainer/drivers/bucket_tuner.hpp"

#include <algorithm>
#include <utility>

namespace yoke::trainer {
namespace {

/// After a change, these steps lay out the buckets and capture a CUDA graph.
constexpr std::ptrdiff_t steps_to_settle = 4;
constexpr std::ptrdiff_t steps_to_time = 7;
constexpr std::int64_t smallest_bucket_to_try = 64 << 10;
constexpr double clear_gain = 1.02;

}  // namespace

BucketTuner::BucketTuner(std::int64_t usual, std::int64_t total_bytes) : sizes_{usual} {
  for (const int buckets : {1, 2, 4, 8, 24}) {
    const auto size = std::max(total_bytes / buckets, smallest_bucket_to_try);
    if (std::ranges::count(sizes_, size) == 0) sizes_.push_back(size);
  }
}

std::optional<double> BucketTuner::add(const std::vector<Span>& spans) {
  double seconds = 0;
  for (const auto& [phase, begin, end] : spans) {
    if (phase != Phase::data) seconds += end - begin;
    if (phase == Phase::update) steps_.push_back(std::exchange(seconds, 0));
  }
  if (std::ssize(steps_) < steps_to_settle + steps_to_time) return std::nullopt;
  const auto first = steps_.begin() + steps_to_settle;
  const auto middle = first + (steps_.end() - first) / 2;
  std::nth_element(first, middle, steps_.end());
  return *middle;
}

void BucketTuner::advance(double seconds) {
  steps_.clear();
  results_.push_back(seconds);
  if (seconds < results_[best_] && clear_gain * seconds < results_.front()) {
    best_ = results_.size() - 1;
  }
}

std::int64_t BucketTuner::bytes() const { return sizes_[is_done() ? best_ : results_.size()]; }

}  // namespace yoke::trainer
