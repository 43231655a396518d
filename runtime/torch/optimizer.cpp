#include "yoke/torch/optimizer.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

namespace yoke {
namespace {

using Kind = OptimizerKind;

// PyTorch's defaults.
constexpr double second_beta = 0.999;
constexpr double epsilon = 1e-8;
constexpr double first_loss_scale = 65536;
constexpr int steps_before_growth = 2000;

std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const auto& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

}  // namespace

Optimizer::Optimizer(const NamedTensors& parameters, const OptimizerOptions& options) : options_(options) {
  TORCH_CHECK(!parameters.empty(), "there are no parameters to optimize");
  const auto scalar = at::TensorOptions(at::kFloat).device(parameters.begin()->second.device());
  const bool adam = options.kind != Kind::sgd;
  if (adam) state_["steps"] = at::zeros({}, scalar);
  if (options.scale_loss) {
    state_["loss_scale"] = at::full({}, first_loss_scale, scalar);
    state_["steps_at_scale"] = at::zeros({}, scalar.dtype(at::kInt));
  }
  groups_[0].weight_decay = options.weight_decay;
  for (const auto& [name, parameter] : parameters) {
    auto& group = groups_[parameter.dim() > 1 || options.weight_decay == 0 ? 0 : 1];
    group.parameters.push_back(parameter);
    // Starting from zero, SGD's first step is like any other.
    if (adam || options.momentum > 0) {
      group.first_moments.push_back(state_["momentum." + name] = at::zeros_like(parameter));
    }
    if (!adam) continue;
    group.second_moments.push_back(state_["variance." + name] = at::zeros_like(parameter));
    group.steps.push_back(state_["steps"]);
  }
}

at::Tensor Optimizer::scaled(const at::Tensor& loss) const {
  return options_.scale_loss ? loss * state_.at("loss_scale") : loss;
}

void Optimizer::update(const Group& group, const at::Tensor& rate, const std::optional<at::Tensor>& overflowed) const {
  if (group.parameters.empty()) return;
  const auto gradients = gradients_of(group.parameters);
  const auto& o = options_;
  if (o.kind == Kind::sgd) {
    at::_fused_sgd_(group.parameters, gradients, group.first_moments, group.weight_decay, o.momentum, rate,
                    /*dampening=*/0, o.nesterov && o.momentum > 0, /*maximize=*/false, /*is_first_step=*/false, {},
                    overflowed);
  } else if (o.kind == Kind::adam) {
    at::_fused_adam_(group.parameters, gradients, group.first_moments, group.second_moments, {}, group.steps, rate,
                     o.momentum, second_beta, group.weight_decay, epsilon, /*amsgrad=*/false, /*maximize=*/false, {},
                     overflowed);
  } else {
    at::_fused_adamw_(group.parameters, gradients, group.first_moments, group.second_moments, {}, group.steps, rate,
                      o.momentum, second_beta, group.weight_decay, epsilon, /*amsgrad=*/false, /*maximize=*/false, {},
                      overflowed);
  }
}

// The fused kernels for a GPU take a rate on the host too.
void Optimizer::step(double rate, double max_norm) { step(at::full({}, rate, at::kDouble), max_norm); }

void Optimizer::step(const at::Tensor& rate, double max_norm) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients;
  if (options_.scale_loss || max_norm > 0) {
    for (const auto& group : groups_) {
      for (auto& gradient : gradients_of(group.parameters)) gradients.push_back(std::move(gradient));
    }
  }
  // The gradients are sums over all ranks, so every rank finds the same overflow.
  std::optional<at::Tensor> overflowed;
  if (options_.scale_loss) {
    auto& scale = state_["loss_scale"];
    overflowed = at::zeros_like(scale);
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, *overflowed, scale.reciprocal());
    at::_amp_update_scale_(scale, state_["steps_at_scale"], *overflowed, 2.0, 0.5, steps_before_growth);
  }
  if (max_norm > 0) {
    const auto norm = at::stack(at::_foreach_norm(gradients)).norm();
    at::_foreach_mul_(gradients, (norm.add(1e-6).reciprocal() * max_norm).clamp_max(1));
  }
  if (options_.kind != Kind::sgd) {
    state_["steps"].add_(1);
    if (overflowed) state_["steps"].sub_(*overflowed);
  }
  for (const auto& group : groups_) update(group, rate, overflowed);
}

}  // namespace yoke
