#pragma once

#include "trainer/tasks/weights.hpp"

namespace yoke::trainer {

/// Collective: rank 0 reads weights for all, or stops the job if any of them is not finite.
///
/// `path` is a safetensors file, a checkpoint's folder or its tensors, or a run's folder. Of a run,
/// it takes the newest weights, which are a checkpoint's if the run has gone on past its model.
Weights read_weights(World& world, const std::filesystem::path& path);

/// Collective: returns the weights for --evaluate or --predict. They are those of --init, unless
/// that only repeats what the run in --out was started from.
Weights weights_for_inference(World& world, const Options& options);

}  // namespace yoke::trainer
