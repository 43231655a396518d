#include "trainer/kernels/layers.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/selu.h>

#include <algorithm>

#include "trainer/kernels/sites.hpp"

namespace yoke::trainer::kernels {
namespace {

/// It may write over y.
at::Tensor library_activation(at::Tensor y, Activation activation) {
  if (activation == Activation::relu) return y.relu_();
  if (activation == Activation::relu6) return at::hardtanh(y, 0, 6);
  if (activation == Activation::selu) return at::selu_(y);
  return y;
}

at::Tensor add_to_channels(const at::Tensor& x, const at::Tensor& bias) {
  if (!bias.defined()) return x;
  return x.add_(x.dim() == 4 ? bias.view({-1, 1, 1}) : bias);
}

bool is_float_vector(const at::Tensor& tensor, std::int64_t size) {
  return tensor.scalar_type() == at::kFloat && tensor.sizes().equals({size}) &&
         tensor.is_contiguous();
}

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.scalar_type() == b.scalar_type();
}

bool has_kernel_shape(const at::Tensor& x) {
  return (x.dim() == 2 || x.dim() == 4) && x.numel() > 0 && x.numel() <= most_numbers &&
         x.size(1) % channel_multiple == 0 && x.size(1) <= most_channels;
}

/// Autocast casts floats to the type.
bool convolves_in(c10::ScalarType type, const at::Tensor& tensor) {
  return tensor.dim() == 4 && (tensor.scalar_type() == type || tensor.scalar_type() == at::kFloat);
}

std::optional<Kernel> kernel_for(const Convolution& conv, const at::Tensor& x,
                                 at::IntArrayRef weight, bool on_gpu) {
  if (on_gpu && is_first_layer(conv, x.size(1))) return Kernel::first_layer;
  if (!has_kernel_shape(x)) return std::nullopt;
  if (is_depthwise(conv, x.size(1), weight)) return Kernel::depthwise;
  const bool output_fits = x.numel() / x.size(1) * weight[0] <= most_numbers;
  if (!on_gpu && suits_winograd(conv, x.size(1), weight) && output_fits) return Kernel::winograd;
  return std::nullopt;
}

}  // namespace

bool Layers::suits(const at::Tensor& x) const {
  return x.scalar_type() == kernels_.type && has_kernel_shape(x);
}

bool Layers::takes(Kernel kernel, const std::function<Site()>& site) const {
  if (kernels_.survey != nullptr) kernels_.survey->sites.push_back(site());
  return kernels_.has(kernel);
}

bool Layers::fuses_bias(const at::Tensor& bias, Activation activation) const {
  return bias.defined() && activation != Activation::none && bias.numel() % channel_multiple == 0 &&
         (kernels_.survey != nullptr || kernels_.has(Kernel::bias));
}

at::Tensor Layers::cast_or(const at::Tensor& parameter) {
  if (!parameter.defined() || !parameter.requires_grad() || !parameter.is_leaf()) return parameter;
  if (auto* survey = kernels_.survey) {
    const auto is_it = [&](const at::Tensor& each) { return each.is_same(parameter); };
    if (std::ranges::none_of(survey->weights, is_it)) survey->weights.push_back(parameter);
  }
  const auto cast = weights_.take(parameter);
  return cast.defined() ? cast : parameter;
}

/// A convolution keeps its input for the backward pass, so giving it the twin costs no memory.
at::Tensor Layers::twin_or(const at::Tensor& x) {
  if (last_norm_.empty() || !x.is_same(last_norm_[0]) || x._version() != last_norm_version_) {
    return x;
  }
  return std::exchange(last_norm_, {})[1];
}

at::Tensor Layers::convolve(const at::Tensor& input, const at::Tensor& parameter,
                            const at::Tensor& bias, const Convolution& conv) {
  const auto x = twin_or(input);
  const auto weight = cast_or(parameter);
  const auto type = kernels_.type;
  if (kernels_.backend && convolves_in(type, x) && convolves_in(type, weight)) {
    auto kernel = kernel_for(conv, x, weight.sizes(), kernels_.backend->is_gpu());
    const auto site = [&] { return conv_site(*kernel, x.sizes(), weight.sizes(), conv); };
    if (kernel && !takes(*kernel, site)) kernel.reset();
    if (kernel == Kernel::first_layer) {
      return convolve_padded(x.to(type), weight.to(type), cast_or(bias), conv);
    }
    const auto stream = weight.is_same(parameter) ? nullptr : weights_.stream();
    if (kernel || (stream && at::GradMode::is_enabled())) {
      auto* own = kernel ? kernels_.backend.get() : nullptr;
      return add_to_channels(convolve_apart(x.to(type), weight.to(type), conv, own, stream),
                             cast_or(bias));
    }
  }
  return at::conv2d(x, weight, cast_or(bias), conv.stride, conv.padding, conv.dilation,
                    conv.groups);
}

/// A bias is the same for a whole window, so it can wait until pooling has left fewer values.
at::Tensor Layers::conv(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                        const Convolution& conv, std::optional<Pooling> pooling,
                        Activation activation) {
  const bool later = fuses_bias(bias, activation) && x.dim() == 4;
  auto y = convolve(x, weight, later ? at::Tensor() : bias, conv);
  if (pooling) y = max_pool(y, *pooling);
  return later ? add_bias(y, bias, activation) : library_activation(y, activation);
}

at::Tensor Layers::linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                          Activation activation) {
  const auto matrix = cast_or(weight);
  if (fuses_bias(bias, activation) && x.dim() == 2) {
    return add_bias(at::linear(x, matrix), bias, activation);
  }
  return library_activation(at::linear(x, matrix, cast_or(bias)), activation);
}

at::Tensor Layers::add_bias(const at::Tensor& x, const at::Tensor& bias, Activation activation) {
  if (suits(x) && is_float_vector(bias, x.size(1)) &&
      takes(Kernel::bias, [&] { return bias_site(x.sizes(), activation); })) {
    return fused_bias(*kernels_.backend, x, bias, activation);
  }
  return library_activation(add_to_channels(x, bias), activation);
}

at::Tensor Layers::batch_norm(const at::Tensor& x, const BatchNormState& layer, bool training,
                              const BatchNormSync& sync, const at::Tensor& skip,
                              Activation activation) {
  const auto has_channels = [&](const at::Tensor& each) {
    return is_float_vector(each, x.size(1));
  };
  const bool fits = suits(x) && (!skip.defined() || are_alike(x, skip)) &&
                    has_channels(layer.scale) && has_channels(layer.shift) &&
                    has_channels(layer.running_mean) && has_channels(layer.running_variance);
  // The kernels have no backward pass for running statistics, as a frozen layer would need.
  const bool computes = training ? sync.peers == nullptr : !at::GradMode::is_enabled();
  const auto site = [&] { return batch_norm_site(x.sizes(), skip.defined(), activation); };
  if (fits && computes && takes(Kernel::batch_norm, site) && (!training || x.numel() > x.size(1))) {
    last_norm_ = fused_batch_norm(*kernels_.backend, x, layer, training, skip, activation);
    last_norm_version_ = last_norm_[0]._version();
    return last_norm_[0];
  }
  auto y = trainer::batch_norm(x, layer, training, sync);
  if (skip.defined()) y = are_alike(y, skip) ? y.add_(skip) : y + skip;
  return library_activation(y, activation);
}

at::Tensor Layers::max_pool(const at::Tensor& x, Pooling pooling) {
  const auto [kernel, stride, padding, ceil_mode] = pooling;
  // A place in a window must fit a byte. The library refuses the other windows that are left out.
  const bool fits = suits(x) && x.dim() == 4 && kernel >= 1 && kernel <= 16 && stride >= 1 &&
                    stride <= 16 && padding >= 0 && padding <= kernel / 2;
  if (fits && takes(Kernel::max_pool, [&] { return pool_site(x.sizes(), pooling); })) {
    return fused_max_pool(*kernels_.backend, x, pooling);
  }
  return at::max_pool2d(x, kernel, stride, padding, /*dilation=*/1, ceil_mode);
}

}  // namespace yoke::trainer::kernels
