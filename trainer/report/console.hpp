#pragma once

#include <chrono>
#include <string>

#include "trainer/cli/resume.hpp"

namespace yoke::trainer {

/// Prints what the user reads. Only rank 0's prints anything.
class Console {
 public:
  /// With `quiet`, standard output is left for data, and only warnings are printed.
  Console(World& world, bool quiet);

  void say(const std::string& line);
  void warn(const std::string& line);

  /// Redraws a progress bar on a terminal. In a log, it prints a line now and then.
  void show_progress(const RunState& state, std::int64_t epoch_size, double learning_rate,
                     const std::string& pace);

  // These print the lines with which a run starts.
  void show_placement(Precision precision);
  void show_data(const Dataset& data);
  /// Shows the settings that the manual states for a built-in model.
  void show_recipe(const Settings& settings, const Preprocessing& preprocessing);
  /// Takes bytes. Like show_progress(), it prints only now and then.
  void show_staging(const std::string& folder, std::int64_t done, std::int64_t total);
  void show_kernels(const KernelChoice& choice);
  void show_arithmetic(const Settings& settings, std::int64_t epoch_size,
                       const std::string& batch_reason);
  void show_resumption(const RunState& stored, const Resumption& flags);

 private:
  void print(const std::string& line, bool is_bar);

  World& world_;
  bool quiet_, terminal_;
  bool bar_is_last_ = false;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

/// Returns text like "86.41% (8641 of 10000)".
std::string describe(const Score& score);

}  // namespace yoke::trainer
