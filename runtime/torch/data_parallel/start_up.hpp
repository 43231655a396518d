#pragma once

// These bring the ranks to one starting point, new or resumed. Both are collective, and stop the
// job with status 2 if the run cannot start.

#include "runtime/torch/data_parallel/optimizers.hpp"
#include "runtime/torch/data_parallel/replica.hpp"
#include "runtime/training/checkpointer.hpp"

namespace yoke::data_parallel {

/// Checks the options and the model, and that all ranks have the same. Returns the run's folder.
std::filesystem::path check_and_name_folder(World& world, Replica& replica,
                                            const Optimizers& optimizers,
                                            const DataParallelOptions& options);

/// Loads the folder's last checkpoint, or else gives all ranks the tensors of rank 0. Then it
/// scales the learning rates, and prints the arithmetic.
StoredState start_or_resume(World& world, training::Checkpointer& checkpointer, Replica& replica,
                            Optimizers& optimizers, const DataParallelOptions& options);

}  // namespace yoke::data_parallel
