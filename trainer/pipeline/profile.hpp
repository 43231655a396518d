#pragma once

#include "trainer/graph/network.hpp"
#include "trainer/pipeline/partition.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer::pipeline {

/// What a trial pass is made with.
struct TrialPass {
  const Network& network;
  const at::Tensor& images;
  const PassInputs& inputs;
  c10::ScalarType precision;
};

/// Measures each operation of a pass on this rank. Only one operation's weights are on the device
/// at a time, so the model need not fit. For inference, it finds only where a stage may begin. It
/// changes the network's buffers.
std::vector<OperationCost> profile(World& world, const TrialPass& pass, Mode mode);

/// Returns the slots that an operation before `cut` fills, and a later one or the caller reads.
std::vector<std::size_t> slots_across(const PassOutline& outline, std::int64_t cut);

}  // namespace yoke::trainer::pipeline
