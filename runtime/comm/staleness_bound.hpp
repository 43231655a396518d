#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <limits>
#include <vector>

namespace yoke::comm {

/// Decides when a worker may have new weights from a server: while any worker is at one batch, no
/// other begins more than `limit`.
///
/// Each server decides by what it has seen itself. That cannot deadlock, because a worker is held
/// back only for one that sent its last request earlier, and so the earliest is always answered.
class StalenessBound {
 public:
  StalenessBound(int workers, std::int64_t limit)
      : limit_(limit), busy_since_(workers, idle), beginnings_(workers) {}

  [[nodiscard]] bool may_begin(int worker) const {
    const auto& last = beginnings_[worker];
    return std::ssize(last) < limit_ || last.front() < std::ranges::min(busy_since_);
  }

  void begin(int worker) {
    auto& last = beginnings_[worker];
    last.push_back(busy_since_[worker] = ++clock_);
    if (std::ssize(last) > limit_) last.pop_front();
  }

  void finish(int worker) { busy_since_[worker] = idle; }

 private:
  static constexpr std::int64_t idle = std::numeric_limits<std::int64_t>::max();

  std::int64_t limit_, clock_ = 0;
  std::vector<std::int64_t> busy_since_;
  std::vector<std::deque<std::int64_t>> beginnings_;  ///< Each worker has its last `limit_`.
};

}  // namespace yoke::comm
