#include "trainer/tasks/weight_average.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

namespace yoke::trainer {

WeightAverage::WeightAverage(const Parameters& parameters, double decay) : decay_(decay) {
  const auto add = [&](const at::Tensor& value) {
    values_.push_back(value);
    return sums_.emplace_back(at::zeros_like(value));
  };
  add(parameters.statistics());
  for (const auto& [name, parameter] : parameters.named()) {
    common_state_["sum." + name] = add(parameter);
  }
  common_state_["weight"] = add(at::ones({}, parameters.statistics().options()));
}

void WeightAverage::update() {
  const at::NoGradGuard no_grad;
  at::_foreach_lerp_(sums_, values_, 1 - decay_);
}

at::Tensor WeightAverage::of(const at::Tensor& tensor) const {
  const at::NoGradGuard no_grad;
  const auto& weight = sums_.back();
  for (std::size_t i = 0; i < values_.size(); ++i) {
    if (values_[i].is_same(tensor)) return at::where(weight > 0, sums_[i] / weight, tensor);
  }
  return tensor;
}

void WeightAverage::lend(const std::function<void()>& work) const {
  const at::NoGradGuard no_grad;
  // The model's own values wait on the host, so that they take no room from a batch.
  std::vector<at::Tensor> own;
  for (const auto& value : values_) {
    own.push_back(value.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true));
    value.copy_(of(value));
  }
  work();
  for (std::size_t i = 0; i < values_.size(); ++i) values_[i].copy_(own[i]);
}

}  // namespace yoke::trainer
