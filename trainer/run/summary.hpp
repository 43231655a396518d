#pragma once

#include "trainer/run/run_state.hpp"
#include "trainer/run/shares.hpp"
#include "yoke/summary.hpp"

namespace yoke::trainer {

/// What summary.json says besides the run's state and its times.
struct Report {
  std::string folder;
  std::int64_t parameters = 0;
  std::int64_t resumed_from_step = 0, replayed_steps = 0;
  std::int64_t epoch_size = 0, safe_batch = 0;
  std::optional<std::int64_t> batch_limit{};  ///< that the global batch would not pass on more ranks
  Shares shares{1, 1};
};

/// With an empty `status`, only the settings.
Summary summary_of(const std::string& status, const RunState& state, const Report& report);

}  // namespace yoke::trainer
