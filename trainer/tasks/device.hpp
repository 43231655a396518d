#pragma once

// How the ranks compute. The functions that take the world are collective, and give the same
// answer on every rank.

#include "trainer/cli/options.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

c10::Device open_device(World& world, const Options& options);

/// For Precision::automatic, it returns bf16 if every rank's device has it, and otherwise fp32.
Precision settle_precision(World& world, c10::Device device, Precision wanted);

/// Collective: returns the precision that a run had, or fp32 for bf16 if a rank's device lacks it.
Precision settle_stored_precision(World& world, c10::Device device, Precision stored);

/// Returns whether training steps are replayed from a CUDA graph. `wanted` is empty for auto.
bool settle_cuda_graph(World& world, std::optional<bool> wanted);

/// Returns whether an error means that a smaller batch might fit.
bool is_out_of_memory(const c10::Error& error);

c10::ScalarType type_of(Precision precision);

}  // namespace yoke::trainer
