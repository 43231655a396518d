#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace yoke::health {

/// Observes this process from the moment at which its progress stopped, to tell long work from a
/// wait. It leaves out the thread that uses it.
class StallObserver {
 public:
  /// Returns true, a few times a second at most, if the process has lately been at work although
  /// it has reported nothing: it has read from storage, as when it loads LibTorch, or it has mostly
  /// waited for a core. The latter holds only until it has had a quarter of `timeout` on a CPU, so
  /// that a rank that spins on a busy machine is still found.
  bool is_held_up(std::chrono::seconds timeout);

  /// Returns what was seen, as in "has made no progress for 300 s, and has hardly used the CPU".
  [[nodiscard]] std::string describe(std::chrono::seconds timeout) const;

 private:
  struct Sample {
    std::chrono::steady_clock::time_point time;
    long blocks_read = 0;
    double seconds_queued = 0;  ///< The main thread has waited so long for a core.
  };

  static double cpu_seconds();
  static Sample sample();

  std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
  double cpu_seconds_before_ = cpu_seconds();
  std::optional<Sample> last_;
};

}  // namespace yoke::health
