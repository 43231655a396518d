#include "runtime/torch/step/flat_tensors.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/zeros.h>

namespace yoke::step {
namespace {

std::int64_t rounded_up(std::int64_t count, std::int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

}  // namespace

FlatTensors::FlatTensors(const std::vector<at::Tensor>& like, const at::TensorOptions& options,
                         std::int64_t parts) {
  std::int64_t size = 0;
  for (const auto& tensor : like) size += rounded_up(tensor.numel(), block);
  flat_ = at::zeros({rounded_up(size, block * parts)}, options);
  std::int64_t offset = 0;
  for (const auto& tensor : like) {
    views_.push_back(flat_.as_strided(tensor.sizes(), tensor.strides(), offset).detach());
    offset += rounded_up(tensor.numel(), block);
  }
}

void FlatTensors::copy_from(const std::vector<at::Tensor>& tensors) const {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> to;
  std::vector<at::Tensor> from;
  for (std::size_t i = 0; i < views_.size(); ++i) {
    if (!tensors[i].defined()) {
      views_[i].zero_();
      continue;
    }
    to.push_back(views_[i]);
    from.push_back(tensors[i].is_sparse() ? tensors[i].to_dense() : tensors[i]);
  }
  if (!to.empty()) at::_foreach_copy_(to, from);
}

void FlatTensors::copy_to(const std::vector<at::Tensor>& tensors) const {
  const at::NoGradGuard no_grad;
  if (!views_.empty()) at::_foreach_copy_(tensors, views_);
}

std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> gradients;
  gradients.reserve(parameters.size());
  for (const auto& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

}  // namespace yoke::step
