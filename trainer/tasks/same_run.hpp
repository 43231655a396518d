#pragma once

// A job that stages its data or its first weights gives them a new path each time it starts. These
// functions recognise a run by what those paths hold. All are collective.

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

/// Returns checksums of the beginnings of some image files. Data sets may have the same names, and
/// so the same fingerprint, and yet other pictures. It is empty for data that is not files.
std::string sample_of_content(World& world, const Dataset& data);

/// Returns whether `init` names the weights from which a run was started.
bool started_from(World& world, const RunState& run, const std::string& init);

/// Returns the run's folder. For a requeued job with no --out, that is the folder that it had
/// before, if only the paths of its data and its first weights have changed.
std::filesystem::path find_run_folder(World& world, const Options& options, const Stage& stage);

}  // namespace yoke::trainer
