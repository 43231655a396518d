#pragma once

#include <filesystem>

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

/// Returns what the run in `folder`, whose checkpoint has `state`, knows of its data. Its summary
/// may name more bad files than the checkpoint does. `data` and `val_data` are the paths given to
/// this start.
DataHistory history_of(const RunState& state, const std::filesystem::path& folder,
                       const std::string& data, const std::string& val_data);

/// Returns the same for the run whose folder holds `weights`, a model file or a checkpoint. The
/// history is empty if no checkpoint there has the data and the split of `card`.
DataHistory history_of_weights(const std::filesystem::path& weights, const ModelCard& card);

}  // namespace yoke::trainer
