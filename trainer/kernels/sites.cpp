#include "trainer/kernels/sites.hpp"

#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "trainer/kernels/layers.hpp"

namespace yoke::trainer::kernels {
namespace {

std::string sample_shape(at::IntArrayRef x) { return fmt::to_string(fmt::join(x.slice(1), "x")); }

const char* ending_for(Activation activation) {
  return std::array{"", ", ReLU", ", ReLU6", ", SELU"}.at(static_cast<std::size_t>(activation));
}

Experiment batch_norm_experiment(const Draw& draw, at::IntArrayRef sizes, bool has_skip,
                                 Activation activation) {
  const auto x = draw.activations(sizes);
  const auto skip = has_skip ? draw.activations(sizes) : at::Tensor();
  const auto channels = sizes.slice(1, 1);
  // Some of the scales are large enough to reach the top of ReLU6.
  const BatchNormState start{draw.floats(channels, -1, 4), draw.floats(channels, -1, 1),
                             draw.floats(channels, -1, 1), draw.floats(channels, 0.5, 2), 1e-5};
  const auto forward = [=](const KernelSet& kernels, bool training) {
    auto layer = start;
    layer.running_mean = start.running_mean.clone();
    layer.running_variance = start.running_variance.clone();
    Layers layers(kernels);
    const auto y = layers.batch_norm(x, layer, training, {}, skip, activation);
    return Tensors{y, layers.twin_or(y), layer.running_mean, layer.running_variance};
  };
  Tensors leaves{x, start.scale, start.shift};
  if (has_skip) leaves.push_back(skip);
  return {forward, leaves};
}

}  // namespace

at::Tensor Draw::activations(at::IntArrayRef sizes) const {
  auto batch = sizes.vec();
  batch[0] = samples;
  const auto format =
      sizes.size() == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
  return at::empty(batch, at::device(device).dtype(precision), format).uniform_(-2, 3).to(type);
}

at::Tensor Draw::floats(at::IntArrayRef sizes, double low, double high) const {
  const auto values = at::empty(sizes, at::device(device).dtype(precision)).uniform_(low, high);
  return dense(values.to(at::kFloat));
}

Site batch_norm_site(at::IntArrayRef x, bool has_skip, Activation activation) {
  constexpr std::int64_t least_rows = 16;
  const auto pixels = c10::multiply_integers(x.slice(2));
  return {.kernel = Kernel::batch_norm,
          .shape = sample_shape(x) + (has_skip ? ", add" : "") + ending_for(activation),
          .prepare =
              [=, sizes = x.vec()](const Draw& draw) {
                return batch_norm_experiment(draw, sizes, has_skip, activation);
              },
          .layers = 1 + (has_skip ? 1 : 0) + (activation != Activation::none ? 1 : 0),
          .least_samples = (least_rows + pixels - 1) / pixels};
}

Site bias_site(at::IntArrayRef x, Activation activation) {
  const auto prepare = [=, sizes = x.vec()](const Draw& draw) {
    const auto input = draw.activations(sizes);
    const auto bias = draw.floats({sizes[1]}, -2, 4);
    const auto forward = [=](const KernelSet& kernels, bool /*training*/) {
      return Tensors{Layers(kernels).add_bias(input.clone(), bias, activation)};
    };
    return Experiment{forward, {input, bias}};
  };
  return {Kernel::bias, sample_shape(x) + ending_for(activation), prepare, 1};
}

Site pool_site(at::IntArrayRef x, Pooling pooling) {
  const auto prepare = [=, sizes = x.vec()](const Draw& draw) {
    const auto input = draw.activations(sizes);
    const auto forward = [=](const KernelSet& kernels, bool /*training*/) {
      return Tensors{Layers(kernels).max_pool(input, pooling)};
    };
    return Experiment{forward, {input}};
  };
  const auto shape =
      fmt::format("{}, window {}, stride {}, padding {}{}", sample_shape(x), pooling.kernel,
                  pooling.stride, pooling.padding, pooling.ceil_mode ? ", ceil mode" : "");
  return {Kernel::max_pool, shape, prepare, 1};
}

Site conv_site(Kernel kernel, at::IntArrayRef x, at::IntArrayRef weight, const Convolution& conv) {
  const auto prepare = [=, sizes = x.vec(), weight_sizes = weight.vec()](const Draw& draw) {
    const auto input = draw.activations(sizes);
    const auto filters = draw.floats(weight_sizes, -0.5, 0.5);
    const auto forward = [=](const KernelSet& kernels, bool /*training*/) {
      return Tensors{Layers(kernels).conv(input, filters, {}, conv)};
    };
    if (kernel == Kernel::first_layer) return Experiment{forward, {filters}};
    return Experiment{forward, {input, filters}};
  };
  const auto shape = fmt::format(
      "{}, weight {}, stride {}, padding {}, dilation {}", sample_shape(x), fmt::join(weight, "x"),
      fmt::join(conv.stride, "x"), fmt::join(conv.padding, "x"), fmt::join(conv.dilation, "x"));
  return {kernel, shape, prepare, 1};
}

}  // namespace yoke::trainer::kernels
