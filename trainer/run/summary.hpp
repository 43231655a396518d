#pragma once

#include <string>
#include <vector>

#include "trainer/run/run_state.hpp"
#include "trainer/run/shares.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::trainer {

/// What summary.json says besides the run's state.
struct Report {
  std::string status;  ///< running, done, stopped or failed; for a dry run, which has no results, empty
  std::string folder;
  std::int64_t parameters = 0;
  std::int64_t resumed_from_step = 0;
  std::int64_t epoch_size = 0, safe_batch = 0;
  std::optional<std::int64_t> batch_limit{};  ///< that the global batch would not pass on more ranks
  Shares shares{1, 1};

  // Of this start:
  double images_per_second = 0, seconds = 0;
  std::int64_t steps = 0, replayed_steps = 0;
  std::vector<RankRecord> records{};
  std::vector<int> stragglers{};
  Verdict verdict{};

  std::vector<std::string> digests{};  ///< of each rank's weights, once the run has ended
};

std::string summary_json(World& world, const RunState& state, const Report& report);

}  // namespace yoke::trainer
