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
  scale_to_norm(gradients, at::stack(at::_foreach_norm(gradients)).norm(), max_norm);
}

void scale_to_norm(const std::vector<at::Tensor>& gradients, const at::Tensor& norm,
                   double max_norm) {
  if (gradients.empty()) return;
  at::_foreach_mul_(gradients, (norm.add(1e-6).reciprocal() * max_norm).clamp_max(1));
}

std::string first_non_finite(const NamedTensors& tensors) {
  if (tensors.empty()) return {};
  const at::NoGradGuard no_grad;
  // Some of a pipeline's tensors are on the host.
  c10::Device device = at::kCPU;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.is_cpu()) device = tensor.device();
  }
  std::vector<at::Tensor> flags;
  for (const auto& [name, tensor] : tensors)
    flags.push_back(tensor.isfinite().all().to(device, /*non_blocking=*/true));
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
