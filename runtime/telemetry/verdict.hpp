#pragma once

#include <array>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

inline constexpr std::array time_parts{&TimeSplit::data, &TimeSplit::compute, &TimeSplit::communication,
                                       &TimeSplit::waiting, &TimeSplit::saving};

struct Evidence {
  std::vector<Member> members;
  std::vector<RankRecord> ranks;
  bool on_gpus = false;
  std::int64_t steps = 0;
  std::vector<int> slow_ranks{};  ///< steadily so
  Workload workload{};
};

/// Where the time went, the main cause of loss, and its cure.
Verdict judge(const Evidence& evidence);

}  // namespace yoke::telemetry
