#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace yoke::comm {

using Clock = std::chrono::steady_clock;

/// What a rank is doing, for the message that names it if it fails. It travels in heartbeats.
struct Activity {
  std::array<char, 32> name{"start-up"};
  std::int64_t step = 0;
};

/// What a rank's threads tell its monitor, and each other, about progress.
class ProgressCounters {
 public:
  explicit ProgressCounters(std::chrono::seconds limit) : timeout(limit) {}

  /// Keeps a copy of as much of `name` as fits.
  void set_activity(std::string_view name, std::int64_t step) {
    Activity activity{{}, step};
    name.copy(activity.name.data(), activity.name.size() - 1);
    const std::lock_guard lock(mutex_);
    activity_ = activity;
  }

  [[nodiscard]] Activity activity() const {
    const std::lock_guard lock(mutex_);
    return activity_;
  }

  const std::chrono::seconds timeout;
  std::atomic<std::uint64_t> own = 0;     ///< It grows when this rank makes progress.
  std::atomic<std::uint64_t> others = 0;  ///< It grows when this rank hears that another has.
  std::atomic<int> waiters = 0;           ///< So many of its threads wait for other ranks.
  std::atomic<bool> supervised = true;    ///< If not, anything but waiting counts as progress.

 private:
  mutable std::mutex mutex_;
  Activity activity_;
};

/// Measures for how long a counter has stood still. Time during which this process was itself
/// stopped does not count, so a job survives being suspended.
class StallTimer {
 public:
  explicit StallTimer(Clock::duration limit) : limit_(limit) {}

  /// Returns whether the counter has stood still past the limit. Call it at least once a second.
  bool exhausted(std::uint64_t counter, Clock::time_point now = Clock::now()) {
    waited_ += std::min<Clock::duration>(now - checked_, std::chrono::seconds(1));
    if (counter != counter_) waited_ = {};
    counter_ = counter;
    checked_ = now;
    return waited_ > limit_;
  }

  [[nodiscard]] Clock::duration waited() const { return waited_; }

 private:
  Clock::duration limit_, waited_{};
  Clock::time_point checked_ = Clock::now();
  std::uint64_t counter_ = 0;
};

/// Marks a wait for other ranks, and holds its deadline. The deadline moves on while any rank makes
/// progress, and falls just after the one at which a stuck rank is named.
class CollectiveWait {
 public:
  explicit CollectiveWait(ProgressCounters& counters)
      : counters_(counters), timer_(counters.timeout + std::chrono::seconds(2)) {
    ++counters_.waiters;
  }
  ~CollectiveWait() {
    ++counters_.own;
    --counters_.waiters;
  }
  CollectiveWait(const CollectiveWait&) = delete;
  CollectiveWait& operator=(const CollectiveWait&) = delete;

  bool expired() { return timer_.exhausted(counters_.own + counters_.others); }

 private:
  ProgressCounters& counters_;
  StallTimer timer_;
};

}  // namespace yoke::comm
