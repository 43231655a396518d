#pragma once

// How the ranks compute. All but type_of() are collective, and give the same answer on every rank.

#include "trainer/cli/options.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

c10::Device open_device(World& world, const Options& options);

/// Returns fp32 or bf16 for Precision::automatic.
Precision settle_precision(World& world, c10::Device device, Precision wanted);

/// Collective: returns the precision that a run had, or fp32 for bf16 if a rank's device lacks it.
Precision settle_stored_precision(World& world, c10::Device device, Precision stored);

/// Returns whether training steps are replayed from a CUDA graph. `wanted` is empty for auto.
bool settle_cuda_graph(World& world, std::optional<bool> wanted);

c10::ScalarType type_of(Precision precision);

}  // namespace yoke::trainer
