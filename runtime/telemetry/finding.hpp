#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "runtime/telemetry/verdict.hpp"

namespace yoke::telemetry {

/// A cause that costs less than this share of the time is not reported.
inline constexpr double notable_loss = 0.2;

/// One cause of lost throughput, and the share of the time that it costs.
struct Finding {
  double loss = 0;
  std::string cause{}, what{}, cure{};
};

inline std::string as_percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

inline std::string describe_rank(const Evidence& evidence, std::size_t rank) {
  return fmt::format("rank {} ({})", rank, describe(evidence.members[rank]));
}

/// Returns the rank for which `measure` is largest.
template <class Measure>
std::size_t worst_rank(const Evidence& evidence, Measure measure) {
  return std::ranges::max_element(evidence.ranks, {}, measure) - evidence.ranks.begin();
}

inline std::string avoid_neighbours(const Evidence& evidence, std::size_t rank) {
  if (!evidence.under_slurm) return "find what else runs there";
  return "find what else runs there, or leave it out with --exclude=" + evidence.members[rank].host;
}

}  // namespace yoke::telemetry
