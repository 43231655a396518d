#include "trainer/kernels/fused.hpp"

#include <ATen/native/Pool.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "trainer/kernels/autograd.hpp"

namespace yoke::trainer::kernels {
namespace {

Rows rows_of(const at::Tensor& x) {
  return {static_cast<int>(x.numel() / x.size(1)), static_cast<int>(x.size(1))};
}

Affine affine_of(const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& mean,
                 const at::Tensor& variance, float epsilon) {
  return {address<float>(weight), address<float>(bias), address<float>(mean),
          address<float>(variance), epsilon};
}

/// Returns another tensor in y's memory. Autograd notices if either is written to.
at::Tensor twin_of(const at::Tensor& y) {
  auto twin = y.variable_data();
  twin.unsafeGetTensorImpl()->set_version_counter(y.unsafeGetTensorImpl()->version_counter());
  return twin;
}

Backward batch_norm_backward(Backend& backend, Activation activation, float epsilon,
                             bool has_skip) {
  return [=, &backend](const Tensors& saved, const Tensors& gradients) {
    const auto &x = saved[0], &weight = saved[1], &y = saved[5];
    const auto affine = affine_of(weight, saved[2], saved[3], saved[4], epsilon);
    auto gradient = dense(gradients[0]);
    auto second = dense(gradients[1]);
    if (!gradient.defined()) std::swap(gradient, second);
    if (!gradient.defined()) return Tensors(has_skip ? 4 : 3);

    const auto inner = y.defined() || second.defined() ? at::empty_like(x) : at::Tensor();
    Tensors for_inputs{at::empty_like(x), at::empty_like(weight), at::empty_like(weight)};
    auto* for_weight = address<float>(for_inputs[1]);
    auto* for_bias = address<float>(for_inputs[2]);
    backend.run(GradientSums{rows_of(x), address(x), address(y), address(gradient), address(second),
                             affine, activation, address(inner), for_weight, for_bias});
    if (inner.defined()) gradient = inner;
    backend.run(InputGradient{rows_of(x), address(x), address(gradient), affine,
                              inner.defined() ? Activation::none : activation, for_weight, for_bias,
                              address(for_inputs[0])});
    if (has_skip) for_inputs.push_back(gradient);
    return for_inputs;
  };
}

}  // namespace

at::Tensor dense(const at::Tensor& x) {
  if (!x.defined()) return x;
  const auto laid_out =
      x.contiguous(x.dim() == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous);
  const bool aligned = reinterpret_cast<std::uintptr_t>(laid_out.data_ptr()) % 16 == 0;
  return aligned ? laid_out : laid_out.clone();
}

Tensors fused_batch_norm(Backend& backend, const at::Tensor& input, const BatchNormState& layer,
                         bool training, const at::Tensor& added, Activation activation) {
  const auto x = dense(input);
  const auto skip = dense(added);
  const auto y = at::empty_like(x);
  auto mean = layer.running_mean;
  auto variance = layer.running_variance;
  if (training) {
    mean = at::empty_like(mean);
    variance = at::empty_like(variance);
    backend.run(Statistics{rows_of(x), address(x), address<float>(mean), address<float>(variance),
                           address<float>(layer.running_mean),
                           address<float>(layer.running_variance),
                           static_cast<float>(layer.momentum)});
  }
  const auto epsilon = static_cast<float>(layer.epsilon);
  backend.run(Normalise{rows_of(x), address(x), address(skip),
                        affine_of(layer.scale, layer.shift, mean, variance, epsilon), activation,
                        address(y)});
  Tensors inputs{x, layer.scale, layer.shift};
  if (skip.defined()) inputs.push_back(skip);
  const bool needs_y = skip.defined() && activation != Activation::none;
  return attach_backward(inputs, {y, twin_of(y)},
                         {x, layer.scale, layer.shift, mean, variance, needs_y ? y : at::Tensor()},
                         batch_norm_backward(backend, activation, epsilon, skip.defined()));
}

at::Tensor fused_bias(Backend& backend, const at::Tensor& input, const at::Tensor& bias,
                      Activation activation) {
  const auto x = dense(input);
  backend.run(Normalise{rows_of(x), address(x), nullptr, affine_of({}, bias, {}, {}, 0), activation,
                        address(x)});
  const auto backward = [=, &backend](const Tensors& saved, const Tensors& gradients) {
    if (!gradients[0].defined()) return Tensors(2);
    const auto& y = saved[0];
    const auto gradient = dense(gradients[0]);
    Tensors for_inputs{at::empty_like(y), at::empty_like(saved[1])};
    backend.run(GradientSums{rows_of(y), nullptr, address(y), address(gradient), nullptr,
                             affine_of({}, saved[1], {}, {}, 0), activation, address(for_inputs[0]),
                             nullptr, address<float>(for_inputs[1])});
    return for_inputs;
  };
  return attach_backward({x, bias}, {x}, {x, bias}, backward).front();
}

at::Tensor fused_max_pool(Backend& backend, const at::Tensor& input, Pooling pooling) {
  const auto x = dense(input);
  const auto size = [&](int dimension) { return static_cast<int>(x.size(dimension)); };
  const auto kernel = static_cast<int>(pooling.kernel);
  const auto stride = static_cast<int>(pooling.stride);
  const auto padding = static_cast<int>(pooling.padding);
  const auto pooled = [&](int dimension) {
    return at::native::pooling_output_shape(size(dimension), kernel, padding, stride, 1,
                                            pooling.ceil_mode);
  };
  const Windows w{size(0),   size(1), size(2), size(3), pooled(2),
                  pooled(3), kernel,  stride,  padding, 1};
  const auto y = at::empty({w.images, w.channels, w.out_height, w.out_width}, x.options(),
                           c10::MemoryFormat::ChannelsLast);
  const auto places = at::empty({y.numel()}, y.options().dtype(at::kByte));
  backend.run(MaxPool{w, address(x), address(y), address<unsigned char>(places)});
  const auto backward = [w, &backend](const Tensors& saved, const Tensors& gradients) {
    if (!gradients[0].defined()) return Tensors(1);
    const auto gradient = dense(gradients[0]);
    auto for_x = at::empty({w.images, w.channels, w.height, w.width}, gradient.options(),
                           c10::MemoryFormat::ChannelsLast);
    backend.run(
        MaxPoolGradient{w, address(gradient), address<unsigned char>(saved[0]), address(for_x)});
    return Tensors{std::move(for_x)};
  };
  return attach_backward({x}, {y}, {places}, backward).front();
}

}  // namespace yoke::trainer::kernels
