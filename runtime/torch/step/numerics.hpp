#pragma once

#include <string>
#include <vector>

#include "yoke/torch/tensors.hpp"

namespace yoke::step {

/// Scales the gradients down to a joint norm of at most `max_norm`, without waiting for the device.
void clip_gradient_norm(const std::vector<at::Tensor>& gradients, double max_norm);
/// Does the same for a part of some gradients, whose joint `norm` is known.
void scale_to_norm(const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                   double max_norm);

/// Returns the name of the first tensor that holds a NaN or an infinity, or "". It waits for the
/// tensors' device once.
std::string first_non_finite(const NamedTensors& tensors);

/// Seeds the device's default generator. A training step that does so first leaves dropout with no
/// state for a checkpoint to hold.
void seed_generator(c10::Device device, std::uint64_t seed);

}  // namespace yoke::step
