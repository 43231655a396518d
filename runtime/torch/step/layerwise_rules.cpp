#include "runtime/torch/step/layerwise_rules.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/_foreach_sub.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <map>

#include "runtime/torch/step/flat_tensors.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::step {
namespace {

constexpr double lars_trust = 0.001;

/// Brings the singular values of each matrix near 1, by five rounds of Newton-Schulz. The
/// coefficients are those of Jordan et al. 2024.
at::Tensor orthogonalize(at::Tensor matrices) {
  constexpr double a = 3.4445, b = -4.7750, c = 2.0315;
  const bool tall = matrices.size(1) > matrices.size(2);
  if (matrices.is_cuda() && has_fast_bfloat16(matrices.device())) {
    matrices = matrices.to(at::kBFloat16);
  }
  auto x = tall ? matrices.mT() : matrices;
  x = x / x.norm(2, {1, 2}, /*keepdim=*/true).clamp_min(1e-7);
  for (int round = 0; round < 5; ++round) {
    const auto gram = x.bmm(x.mT());
    x = at::baddbmm(x, at::baddbmm(gram, gram, gram, b, c), x, a);
  }
  return (tall ? x.mT() : x).to(at::kFloat);
}

}  // namespace

void muon_update(const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& momenta,
                 const at::Tensor& learning_rate, double momentum, bool nesterov,
                 double weight_decay, const std::optional<at::Tensor>& overflowed) {
  const auto rate = overflowed ? learning_rate * (1 - *overflowed) : learning_rate;
  // Matrices of one shape are orthogonalized together, which takes far fewer kernels.
  struct Batch {
    std::vector<at::Tensor> parameters, updates;
  };
  std::map<std::vector<std::int64_t>, Batch> batches;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    auto gradient = parameters[i].grad();
    if (overflowed) gradient = at::where(*overflowed > 0, momenta[i], gradient);
    momenta[i].lerp_(gradient, 1 - momentum);
    auto& batch = batches[parameters[i].sizes().vec()];
    batch.parameters.push_back(parameters[i]);
    batch.updates.push_back(nesterov ? gradient.lerp(momenta[i], momentum) : momenta[i]);
  }
  for (const auto& [shape, batch] : batches) {
    const auto stacked = at::stack(batch.updates);
    const auto matrices = stacked.flatten(2);
    const auto longer_side = static_cast<double>(std::max(matrices.size(1), matrices.size(2)));
    auto steps =
        orthogonalize(matrices).mul_(0.2 * std::sqrt(longer_side)).reshape(stacked.sizes());
    if (weight_decay != 0) steps.add_(at::stack(batch.parameters), weight_decay);
    at::_foreach_sub_(batch.parameters, steps.mul_(rate).unbind());
  }
}

void apply_trust_ratios(const std::vector<at::Tensor>& parameters, double weight_decay) {
  const auto gradients = gradients_of(parameters);
  const auto of_weights = at::stack(at::_foreach_norm(parameters));
  const auto of_gradients = at::stack(at::_foreach_norm(gradients));
  const auto ratios = lars_trust * of_weights / (of_gradients + weight_decay * of_weights);
  const auto factors = at::where((of_weights > 0) & (of_gradients > 0), ratios, 1).unbind();
  if (weight_decay != 0) at::_foreach_add_(gradients, parameters, weight_decay);
  for (std::size_t i = 0; i < gradients.size(); ++i) gradients[i].mul_(factors[i]);
}

}  // namespace yoke::step
