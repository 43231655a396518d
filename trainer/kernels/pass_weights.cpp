#include "trainer/kernels/pass_weights.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "trainer/kernels/autograd.hpp"

namespace yoke::trainer::kernels {
namespace {

/// The Reducer's buckets hold a quarter of the model, so each waits for about two groups.
constexpr std::size_t groups = 8;

/// Returns the tensors in another type, with no history. Undefined ones stay so.
Tensors cast_together(Tensors tensors, c10::ScalarType type) {
  Tensors from;
  Tensors to;
  for (auto& tensor : tensors) {
    if (!tensor.defined()) continue;
    tensor = tensor.variable_data();
    if (tensor.scalar_type() == type) continue;
    from.push_back(tensor);
    tensor = to.emplace_back(at::empty_like(tensor, type));
  }
  if (!to.empty()) at::_foreach_copy_(to, from);
  return tensors;
}

}  // namespace

PassWeights::PassWeights(const KernelSet& kernels) : parameters_(kernels.weights) {
  const bool beside = kernels.has(Kernel::second_stream);
  if (!beside && !kernels.has(Kernel::weight_cast)) return;
  casts_ = cast_together(parameters_, kernels.type);
  for (const auto& parameter : parameters_) group_bytes_ += parameter.nbytes() / groups;
  if (beside) stream_ = std::make_shared<SecondStream>(kernels.second_stream);
}

at::Tensor PassWeights::take(const at::Tensor& parameter) {
  if (casts_.empty()) return {};
  const auto is_it = [&](const at::Tensor& each) { return each.is_same(parameter); };
  const std::size_t index = std::ranges::find_if(parameters_, is_it) - parameters_.begin();
  if (index == parameters_.size()) return {};
  while (at::GradMode::is_enabled() && attached_ <= index) attach_group(attached_);
  return std::exchange(casts_[index], at::Tensor());
}

/// Of the nodes that are ready, autograd runs the youngest. A group's node is made just before its
/// first layer's, so it runs just after that one, and not at the end of the backward pass.
void PassWeights::attach_group(std::size_t first) {
  std::size_t bytes = 0;
  Tensors inputs;
  Tensors outputs;
  for (; attached_ < parameters_.size() && bytes <= group_bytes_; ++attached_) {
    inputs.push_back(parameters_[attached_]);
    outputs.push_back(casts_[attached_]);
    bytes += inputs.back().nbytes();
  }
  const auto backward = [stream = stream_](const Tensors& /*saved*/, const Tensors& gradients) {
    if (stream) stream->join();
    return cast_together(gradients, at::kFloat);
  };
  outputs = attach_backward(inputs, std::move(outputs), {}, backward);
  std::ranges::move(outputs, casts_.begin() + static_cast<std::ptrdiff_t>(first));
}

}  // namespace yoke::trainer::kernels
