#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

/// Returns the seconds that a thread, given by its folder in /proc, has waited for a core. It is 0
/// if the kernel does not report them.
double seconds_queued(const std::filesystem::path& thread = "/proc/thread-self");

/// Measures, on a thread of its own, what keeps this process from running.
class InterferenceWatch {
 public:
  /// `cpus` are those on which the process's threads may run.
  explicit InterferenceWatch(std::vector<int> cpus);

  /// Returns the totals so far.
  Interference totals();

  /// Returns for how long the process was suspended between two times of seconds_now(). It knows
  /// of the suspensions up to the last call of totals().
  [[nodiscard]] double suspended_between(double begin, double end) const;

 private:
  struct Suspension {
    double begin, end;
  };

  /// The kernel's counters at one moment, in seconds.
  struct Counters {
    double time = 0, own_cpu = 0, busy_cpus = 0;
    std::map<std::string, double> queued;  ///< It has the run-queue delay of each thread.
  };

  void watch(const std::stop_token& stop);
  void tick(double& queued_before);
  [[nodiscard]] Counters read_counters() const;
  void add(const Counters& before, const Counters& now, double suspended);

  const std::vector<int> cpus_;
  const double started_ = seconds_now();
  // Only the caller of totals() uses these two.
  std::vector<Suspension> taken_;
  double caller_queued_ = seconds_queued();

  std::mutex mutex_;
  double ticked_ = started_;
  std::vector<Suspension> suspensions_;
  Interference totals_;
  std::jthread thread_;
};

}  // namespace yoke::telemetry
