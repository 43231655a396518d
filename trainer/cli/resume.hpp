#pragma once

// How the flags of one start relate to the run that it resumes.

#include <filesystem>

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

struct Resumption {
  Flags flags;
  std::vector<std::string> changes;  ///< Each is like "--lr 0.2 (was 0.1)".
  bool new_batch = false, new_precision = false;
  bool new_learning_rate = false;  ///< A flag of the learning rate or its warm-up has changed.
  bool keeps_lr_batch = false;     ///< --lr is still for the batch that it was tuned for.
  bool new_init_path = false;      ///< The caller must check that the weights there are the same.
};

/// A flag that is not given again keeps its stored value. Flags are compared by value, so 0.10 is
/// no change from 0.1. Throws std::invalid_argument for a change that would make it another run.
/// The caller must check that a new path for an exported model holds the same one.
Resumption resume_flags(const RunState& stored, const Flags& given, const std::string& folder);

/// Returns those of the flags that belong to the run, and so are stored.
Flags run_flags(Flags flags);

/// Returns whether two runs have the same flags, apart from the paths in --data and --init.
bool differ_only_in_paths(const Flags& one, const Flags& other);

/// Returns --out, or else a folder that the same flags find again in the same job.
std::filesystem::path folder_for(const Options& options);

}  // namespace yoke::trainer
