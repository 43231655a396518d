#pragma once

#include "trainer/options.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

c10::ScalarType type_of(Precision precision);

/// Collective: fp32 or bf16 for `automatic`, the same on every rank.
Precision settle_precision(World& world, c10::Device device, Precision wanted);

}  // namespace yoke::trainer
