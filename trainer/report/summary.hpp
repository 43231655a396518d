#pragma once

#include <optional>
#include <string>

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

/// Returns the trainer's own keys of summary.json, as a JSON object. On more ranks, the global
/// batch would not pass `batch_limit`. A dry run has no `replayed_steps`, and gets no results.
std::string summary_keys(const RunState& state, std::optional<std::int64_t> batch_limit,
                         std::optional<std::int64_t> replayed_steps);

}  // namespace yoke::trainer
