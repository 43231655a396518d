#pragma once

#include "trainer/cli/run_state.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::trainer {

/// Fits a verdict to the run's strategy. Returns the notes that follow it: on a pipeline's idle
/// time, the ranks' own speeds, and whether more GPUs would help. It is not collective.
std::vector<std::string> amend(Verdict& verdict, const RunState& state, const Telemetry& telemetry);

}  // namespace yoke::trainer
