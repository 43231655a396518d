#pragma once

// These judge where the ranks' time goes. No clocks are compared: a straggler is a rank that works
// while the others wait in collectives.

#include "base/process.hpp"
#include "launcher/watch/rank_state.hpp"
#include "runtime/telemetry/stragglers.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::watch {

class StragglerWatch {
 public:
  explicit StragglerWatch(int ranks) : recent_(ranks), last_(ranks), detector_(ranks) {}

  /// Takes a measurement if all ranks have made progress since the last. Returns the new
  /// stragglers.
  std::vector<int> measure(const Ranks& ranks);

  /// Returns the warning for a straggler. It says where the time goes if the rank has a snapshot.
  [[nodiscard]] std::string describe_straggler(const Ranks& ranks, int rank) const;

  [[nodiscard]] std::vector<int> stragglers() const { return detector_.slow_at_some_time(); }

 private:
  /// These are sums over the last few seconds.
  struct Recent {
    double seconds = 0, busy = 0, data = 0, queued = 0;
  };

  [[nodiscard]] double median_busy_share() const;

  std::vector<Recent> recent_;
  std::vector<Beat> last_;
  telemetry::StragglerDetector detector_;
};

/// Returns each rank's time, as a yoke program would have measured it.
std::vector<RankRecord> time_records(const Ranks& ranks);

/// `environment` is a rank's. All ranks must have joined.
Verdict judge_run(const Ranks& ranks, const std::vector<int>& stragglers,
                  const Environment& environment);

}  // namespace yoke::watch
