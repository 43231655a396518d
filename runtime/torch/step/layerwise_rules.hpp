#pragma once

// The parts of Muon and LARS that treat each weight matrix as a whole. Neither waits for the
// device.

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace yoke::step {

/// Does what torch.optim.Muon does with adjust_lr_fn="match_rms_adamw", so that AdamW's learning
/// rate suits it. A filter counts as a matrix with a row for each output channel. It changes
/// nothing if `overflowed` is 1.
void muon_update(const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& momenta,
                 const at::Tensor& learning_rate, double momentum, bool nesterov,
                 double weight_decay, const std::optional<at::Tensor>& overflowed);

/// Adds the weight decay to each gradient, and multiplies it by its trust ratio (You, Gitman and
/// Ginsburg 2017). SGD with no weight decay then completes a step of LARS.
void apply_trust_ratios(const std::vector<at::Tensor>& parameters, double weight_decay);

}  // namespace yoke::step
