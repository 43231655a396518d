#pragma once

#include <span>
#include <vector>

#include "yoke/world.hpp"

namespace yoke::trainer {

/// What the ranks add up after a stretch of steps.
class Tally {
 public:
  enum Count { signals, time_limits, save_due, summary_due, bad_files, seconds, count_kinds };

  explicit Tally(std::size_t steps) : steps_(steps), values_(count_kinds + 2 * steps) {}

  double& operator[](Count count) { return values_[count]; }
  std::span<double> losses() { return std::span(values_).subspan(count_kinds, steps_); }
  std::span<double> samples() { return std::span(values_).subspan(count_kinds + steps_); }
  void add_up(World& world) {
    world.host().all_reduce({values_.data(), values_.size(), DataType::float64}, Reduction::sum, nullptr);
  }

 private:
  std::size_t steps_;
  std::vector<double> values_;
};

}  // namespace yoke::trainer
