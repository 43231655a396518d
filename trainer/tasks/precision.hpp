#pragma once

// A CPU that has bf16 instructions may still be much faster in fp32, depending on the model.

#include "trainer/tasks/kernel_chooser.hpp"

namespace yoke::trainer {

/// Takes what settle_precision() made of auto.
inline bool is_worth_measuring(c10::Device device, Precision settled) {
  return device.is_cpu() && settled == Precision::bf16;
}

/// Collective: returns the slowest rank's seconds for a pass, with the chooser's kernels.
using PassTimer = std::function<double(Precision precision, std::int64_t samples)>;

/// Collective: returns bf16 if it is clearly faster, and otherwise fp32. That does not depend on
/// the batch size or the number of ranks.
Precision faster_precision(KernelChooser& chooser, Shape image, const PassTimer& time);

}  // namespace yoke::trainer
