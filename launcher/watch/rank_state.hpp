#pragma once

#include <fmt/format.h>

#include <optional>
#include <vector>

#include "launcher/watch/messages.hpp"

namespace yoke::watch {

/// Holds what the coordinator knows of one rank.
struct RankState {
  std::optional<Member> member;
  Beat beat;
  std::optional<Snapshot> snapshot;  ///< It answers the latest request.
  std::optional<Exception> exception;
  std::optional<Exit> exit;
  bool frozen = false;       ///< Its heartbeats have stopped.
  bool node_silent = false;  ///< So have those of its node's watcher.
  int stop_signal = 0;       ///< The job step's signal has reached it.
  /// This orders the ranks by their first sign of failure. It is 0 for a rank that has shown none.
  int failure_order = 0;
  bool stopped_by_watch = false;  ///< It was still running when the watch ended the job step.
};

using Ranks = std::vector<RankState>;

/// Returns text such as "rank 5 on n2 (GPU 0000:16:00.0)".
inline std::string name_of(const Ranks& ranks, int rank) {
  const auto member = ranks[rank].member.value_or(Member{});
  const auto name = fmt::format("rank {} on {}", rank, member.host);
  return member.gpu.empty() ? name : fmt::format("{} (GPU {})", name, member.gpu);
}

}  // namespace yoke::watch
