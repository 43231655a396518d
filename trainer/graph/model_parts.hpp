#pragma once

// What the trainer knows of any model's tensors, whether it is built in or exported.

#include <cstdint>
#include <string>
#include <vector>

namespace yoke::trainer {

enum class TensorRole : std::uint8_t {
  trained,
  fixed,       ///< It is a frozen parameter, a constant, or a buffer that training only reads.
  statistic,   ///< Each rank's training updates this float buffer, as in batch norm.
  counter,     ///< Training updates this buffer of another type.
  step_count,  ///< It is saved as the number of training steps, and has no value before that.
};

/// A layer that gives logits.
struct Head {
  std::vector<std::string> tensors{};  ///< These are the names of its parameters, the weight first.
  double loss_weight = 1;
};

}  // namespace yoke::trainer
