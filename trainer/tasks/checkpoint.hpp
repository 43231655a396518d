#pragma once

// The tensors of the trainer's checkpoints, and of its model.safetensors.

#include <functional>

#include "trainer/tasks/job.hpp"

namespace yoke::trainer {

/// Only a checkpoint has this tensor, which holds each rank's batch-norm statistics.
inline constexpr auto rank_statistics = "rank_statistics";

/// Collective: returns the ranks' average batch-norm statistics, on the CPU. Validation and the
/// exported model use these.
at::Tensor common_statistics(const TrainingJob& job, const at::Tensor& own);

// These two are collective, and do what RunCallbacks says of them.
std::function<Checkpoint()> gather_checkpoint(const TrainingJob& job,
                                              const NamedTensors& optimizer_state);
std::function<std::string()> gather_model_file(const TrainingJob& job);

/// Loads what a checkpoint holds besides the model: the optimizer's state, and each rank's own
/// statistics. Unless the ranks have the `same_parts` as before, each keeps the common ones.
void restore_training_state(const TrainingJob& job, const NamedTensors& stored, bool same_parts);

}  // namespace yoke::trainer
