#pragma once

#include <cstdint>

#include "runtime/comm/progress.hpp"

namespace yoke::health {

/// Judges one rank from its heartbeats and the time. A yoke rank's Monitor feeds it, and so does
/// the watch over another program. Time in which this process was itself stopped does not count.
class FailureDetector {
 public:
  struct Beat {
    std::uint64_t progress = 0;  ///< It changes when the rank gets further.
    bool waiting = false;        ///< The rank waits for other ranks.

    bool operator==(const Beat&) const = default;
  };

  enum class Finding : std::uint8_t {
    none,
    frozen,   ///< The rank was heard once, but not within the limit.
    stalled,  ///< It has made no progress within the limit, and does not wait for others.
    held_up,  ///< It has waited for others that long, with no progress.
  };

  explicit FailureDetector(comm::Clock::duration limit) : silence_(limit), standstill_(limit) {}

  void hear(const Beat& beat) {
    ++beats_;
    if (beat != last_) ++changes_;
    last_ = beat;
  }

  /// Call it at least once a second.
  Finding check(comm::Clock::time_point now = comm::Clock::now()) {
    const bool silent = silence_.exhausted(beats_, now);
    const bool still = standstill_.exhausted(changes_, now);
    if (!was_heard()) return Finding::none;
    if (silent) return Finding::frozen;
    if (!still) return Finding::none;
    return last_.waiting ? Finding::held_up : Finding::stalled;
  }

  [[nodiscard]] bool was_heard() const { return beats_ > 0; }

  // These give the times as of the last check().
  [[nodiscard]] comm::Clock::duration silent_for() const { return silence_.waited(); }
  [[nodiscard]] comm::Clock::duration still_for() const { return standstill_.waited(); }

 private:
  comm::StallTimer silence_, standstill_;
  Beat last_;
  std::uint64_t beats_ = 0, changes_ = 0;
};

}  // namespace yoke::health
