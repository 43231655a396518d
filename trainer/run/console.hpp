#pragma once

#include <chrono>
#include <string>

#include "trainer/run/run_state.hpp"

namespace yoke::trainer {

/// What the user reads. Only rank 0's prints anything.
class Console {
 public:
  /// With `quiet`, standard output is left for data, and only warnings are printed.
  Console(const World& world, bool quiet);

  void say(const std::string& line);
  void warn(const std::string& line);

  /// A bar that is redrawn on a terminal; in a log, a line now and then.
  void show_progress(const RunState& state, std::int64_t epoch_size, double rate, double images_per_second);

  void show_placement(const World& world, const std::string& device);
  void show_arithmetic(const Settings& settings, int ranks, std::int64_t epoch_size, const std::string& batch_reason);

 private:
  void print(const std::string& line, bool is_bar);

  bool speaks_, quiet_, terminal_;
  bool bar_is_last_ = false;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

/// As in "86.41% (8641 of 10000)".
std::string describe(const Score& score);

}  // namespace yoke::trainer
