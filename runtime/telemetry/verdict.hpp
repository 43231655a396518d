#pragma once

#include <array>

#include "yoke/telemetry.hpp"

namespace yoke::telemetry {

inline constexpr std::array time_parts{&TimeSplit::data, &TimeSplit::compute,
                                       &TimeSplit::communication, &TimeSplit::waiting,
                                       &TimeSplit::saving};

/// The measurements on which a verdict is based.
struct Evidence {
  std::vector<Member> members;
  std::vector<RankRecord> ranks;
  bool on_gpus = false;
  std::int64_t steps = 0;
  std::vector<int> slow_ranks{};  ///< These are the stragglers, which were slow persistently.
  Workload workload{};
  std::vector<Interference> interference{};  ///< It has an entry for each rank.
  bool under_slurm = false;
  std::string more_cores{};  ///< This is the advice of slurm::advise_more_cores().
  /// The watch has sampled another's program. It knows neither the gradients' size, nor which
  /// processes a rank has waited for in a run queue.
  bool from_outside = false;
};

/// Returns where the time went, the main cause of lost throughput, and its cure.
Verdict judge(const Evidence& evidence);

}  // namespace yoke::telemetry
