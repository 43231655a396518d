#include "yoke/torch/optimizer.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_amp_update_scale.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "runtime/torch/step/flat_tensors.hpp"
#include "runtime/torch/step/layerwise_rules.hpp"
#include "runtime/torch/step/numerics.hpp"

namespace yoke {
namespace {

// These are PyTorch's defaults.
constexpr double adam_beta2 = 0.999;
constexpr double adam_epsilon = 1e-8;
constexpr double initial_loss_scale = 65536;
constexpr int loss_scale_growth_interval = 2000;

/// A learned token or position has several dimensions too, of which the first is 1.
bool is_matrix(const at::Tensor& parameter) { return parameter.dim() > 1 && parameter.size(0) > 1; }

}  // namespace

Optimizer::Optimizer(const NamedTensors& parameters, const OptimizerOptions& options)
    : Optimizer(parameters, options, {}) {}

// The first group has the weight decay, and Muon's or LARS's own rule.
Optimizer::Optimizer(const NamedTensors& parameters, const OptimizerOptions& options,
                     const std::set<std::string>& not_for_muon)
    : options_(options) {
  TORCH_CHECK(!parameters.empty(), "there are no parameters to optimize");
  const auto scalar = at::TensorOptions(at::kFloat).device(parameters.begin()->second.device());
  const bool muon = options.kind == OptimizerKind::muon;
  const bool lars = options.kind == OptimizerKind::lars;
  const bool adam = options.kind != OptimizerKind::sgd && !lars;
  if (adam) state_["steps"] = at::zeros({}, scalar);
  if (options.scale_loss) {
    state_["loss_scale"] = at::full({}, initial_loss_scale, scalar);
    state_["steps_at_scale"] = at::zeros({}, scalar.dtype(at::kInt));
  }
  groups_[0].weight_decay = options.weight_decay;
  for (const auto& [name, parameter] : parameters) {
    bool exempt = parameter.dim() <= 1 && (options.weight_decay != 0 || lars);
    if (muon) exempt = !is_matrix(parameter) || not_for_muon.contains(name);
    auto& group = groups_[exempt ? 1 : 0];
    group.parameters.push_back(parameter);
    // The momentum starts at zero, so SGD's first step needs no special case.
    if (adam || options.momentum > 0) {
      group.first_moments.push_back(state_["momentum." + name] = at::zeros_like(parameter));
    }
    if (!adam || (muon && !exempt)) continue;
    group.second_moments.push_back(state_["variance." + name] = at::zeros_like(parameter));
    group.steps.push_back(state_["steps"]);
  }
}

at::Tensor Optimizer::scaled(const at::Tensor& loss) const {
  return options_.scale_loss ? loss * state_.at("loss_scale") : loss;
}

void Optimizer::update(const Group& group, const at::Tensor& learning_rate,
                       const std::optional<at::Tensor>& overflowed) const {
  if (group.parameters.empty()) return;
  const auto gradients = step::gradients_of(group.parameters);
  const bool is_first = &group == groups_.data();
  const bool lars = options_.kind == OptimizerKind::lars;
  if (options_.kind == OptimizerKind::muon && is_first) {
    step::muon_update(group.parameters, group.first_moments, learning_rate, options_.momentum,
                      options_.nesterov, group.weight_decay, overflowed);
  } else if (options_.kind == OptimizerKind::sgd || lars) {
    if (lars && is_first) step::apply_trust_ratios(group.parameters, group.weight_decay);
    at::_fused_sgd_(group.parameters, gradients, group.first_moments, lars ? 0 : group.weight_decay,
                    options_.momentum, learning_rate,
                    /*dampening=*/0, options_.nesterov && options_.momentum > 0, /*maximize=*/false,
                    /*is_first_step=*/false, {}, overflowed);
  } else if (options_.kind == OptimizerKind::adam) {
    at::_fused_adam_(group.parameters, gradients, group.first_moments, group.second_moments, {},
                     group.steps, learning_rate, options_.momentum, adam_beta2, group.weight_decay,
                     adam_epsilon,
                     /*amsgrad=*/false, /*maximize=*/false, {}, overflowed);
  } else {
    at::_fused_adamw_(group.parameters, gradients, group.first_moments, group.second_moments, {},
                      group.steps, learning_rate, options_.momentum, adam_beta2, group.weight_decay,
                      adam_epsilon,
                      /*amsgrad=*/false, /*maximize=*/false, {}, overflowed);
  }
}

// The fused GPU kernels also accept a learning rate that is on the host.
void Optimizer::step(double learning_rate, double max_norm) {
  step(at::full({}, learning_rate, at::kDouble), max_norm);
}

void Optimizer::step(const at::Tensor& learning_rate, double max_norm) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients;
  if (options_.scale_loss || max_norm > 0) {
    for (const auto& group : groups_) {
      for (auto& gradient : step::gradients_of(group.parameters)) {
        gradients.push_back(std::move(gradient));
      }
    }
  }
  // The gradients have been all-reduced, so every rank finds the same overflow.
  std::optional<at::Tensor> overflowed;
  if (options_.scale_loss) {
    auto& scale = state_["loss_scale"];
    overflowed = at::zeros_like(scale);
    at::_amp_foreach_non_finite_check_and_unscale_(gradients, *overflowed, scale.reciprocal());
    at::_amp_update_scale_(scale, state_["steps_at_scale"], *overflowed, 2.0, 0.5,
                           loss_scale_growth_interval);
  }
  if (max_norm > 0) step::clip_gradient_norm(gradients, max_norm);
  if (state_.contains("steps")) {
    state_["steps"].add_(1);
    if (overflowed) state_["steps"].sub_(*overflowed);
  }
  for (const auto& group : groups_) update(group, learning_rate, overflowed);
}

}  // namespace yoke
