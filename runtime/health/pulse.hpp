#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace yoke::health {

using Clock = std::chrono::steady_clock;

/// What a rank's threads tell its monitor and each other about progress.
struct Pulse {
  explicit Pulse(std::chrono::seconds limit) : timeout(limit) {}

  const std::chrono::seconds timeout;
  std::atomic<std::uint64_t> own = 0;     ///< grows when this rank makes progress
  std::atomic<std::uint64_t> others = 0;  ///< grows when it hears that another has
  std::atomic<int> waiters = 0;           ///< its threads that wait for other ranks
  std::atomic<bool> supervised = true;    ///< if not, whatever it does but wait is progress
  std::atomic<std::int64_t> step = 0;
  std::atomic<const char*> activity = "start-up";
};

/// Measures for how long a counter has stood still. Time during which this process was itself stopped does not count,
/// so a job survives being suspended.
class Patience {
 public:
  explicit Patience(Clock::duration limit) : limit_(limit) {}

  /// To be called at least once a second.
  bool exhausted(std::uint64_t counter) {
    const auto now = Clock::now();
    waited_ = counter == counter_ ? waited_ + std::min<Clock::duration>(now - checked_, std::chrono::seconds(1))
                                  : Clock::duration{};
    counter_ = counter;
    checked_ = now;
    return waited_ > limit_;
  }

 private:
  Clock::duration limit_, waited_{};
  Clock::time_point checked_ = Clock::now();
  std::uint64_t counter_ = 0;
};

/// Marks a wait for other ranks, and holds its deadline. That moves on while any rank makes progress, and falls just
/// after the one at which a stuck rank is named.
class Wait {
 public:
  explicit Wait(Pulse& pulse) : pulse_(pulse), patience_(pulse.timeout + std::chrono::seconds(2)) { ++pulse_.waiters; }
  ~Wait() {
    ++pulse_.own;
    --pulse_.waiters;
  }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

  bool expired() { return patience_.exhausted(pulse_.own + pulse_.others); }

 private:
  Pulse& pulse_;
  Patience patience_;
};

}  // namespace yoke::health
