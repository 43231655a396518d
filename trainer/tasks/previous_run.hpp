#pragma once

#include <optional>

#include "runtime/training/checkpointer.hpp"
#include "trainer/cli/resume.hpp"

namespace yoke::trainer {

/// What an earlier start of the run has left.
struct PreviousRun {
  RunState state;
  Resumption flags;
  std::string tensors;  ///< These are the bytes of a safetensors file.
};

/// Collective: returns nothing for a new run. For a resumed one, `options` gets the stored value of
/// each flag that was not given again.
std::optional<PreviousRun> load_previous_run(World& world, training::Checkpointer& checkpointer,
                                             Options& options);

}  // namespace yoke::trainer
