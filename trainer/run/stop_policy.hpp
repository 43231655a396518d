#pragma once

#include <chrono>
#include <optional>

#include "yoke/world.hpp"

namespace yoke::trainer {

enum class Stop { no, signal, time_limit };

/// One rank's reasons to save and leave. The ranks then act on the strongest that any of them has.
class StopPolicy {
 public:
  explicit StopPolicy(const World& world);

  /// `needed` is how long it would take to get to the next chance and save there.
  Stop wish(std::chrono::duration<double> needed);

 private:
  void ask_slurm();

  const World& world_;
  std::optional<std::chrono::steady_clock::time_point> job_end_;
  std::chrono::steady_clock::time_point asked_;
};

}  // namespace yoke::trainer
