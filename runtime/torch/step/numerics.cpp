#include "runtime/torch/step/numerics.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

namespace yoke::step {

void clip_gradient_norm(const std::vector<at::Tensor>& gradients, double max_norm) {
  if (gradients.empty()) return;
  const at::NoGradGuard no_grad;
  const auto norm = at::stack(at::_foreach_norm(gradients)).norm();
  at::_foreach_mul_(gradients, (norm.add(1e-6).reciprocal() * max_norm).clamp_max(1));
}

std::string first_non_finite(const NamedTensors& tensors) {
  if (tensors.empty()) return {};
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> flags;
  for (const auto& [name, tensor] : tensors) flags.push_back(tensor.isfinite().all());
  const auto on_host = at::stack(flags).cpu();
  const bool* finite = on_host.const_data_ptr<bool>();
  for (const auto& [name, tensor] : tensors) {
    if (!*finite++) return name;
  }
  return {};
}

void seed_generator(c10::Device device, std::uint64_t seed) {
  auto generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  generator.set_current_seed(seed);
}

}  // namespace yoke::step
