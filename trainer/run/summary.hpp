#pragma once

#include <string>
#include <vector>

#include "trainer/run/run_state.hpp"

namespace yoke::trainer {

/// What summary.json says besides the run's state.
struct Report {
  std::string status;  ///< running, done, stopped or failed; for a dry run, which has no results, empty
  std::string folder;
  std::int64_t parameters = 0;
  std::int64_t resumed_from_step = 0;
  double images_per_second = 0;
  std::vector<int> stragglers{};
  std::vector<std::string> digests{};  ///< of each rank's weights, once the run has ended
};

std::string summary_json(World& world, const RunState& state, const Report& report);

}  // namespace yoke::trainer
