#include "trainer/kernels/convolution.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "trainer/kernels/autograd.hpp"
#include "trainer/kernels/fused.hpp"

namespace yoke::trainer::kernels {
namespace {

Windows windows_3x3(const at::Tensor& x, const Convolution& conv) {
  const auto size = [&](int dimension) { return static_cast<int>(x.size(dimension)); };
  const auto stride = static_cast<int>(conv.stride[0]);
  const auto dilation = static_cast<int>(conv.dilation[0]);
  const auto out = [&](int dimension) { return (size(dimension) - 1) / stride + 1; };
  return {size(0), size(1), size(2), size(3), out(2), out(3), 3, stride, dilation, dilation};
}

/// The three passes of a convolution, each by our own kernel or by the library.
struct ConvolutionPasses {
  Convolution conv;
  Backend* own;

  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& weight) const {
    const at::NoGradGuard no_grad;
    if (own == nullptr) {
      return at::conv2d(x, weight, {}, conv.stride, conv.padding, conv.dilation, conv.groups);
    }
    const auto w = windows_3x3(x, conv);
    auto y = at::empty({w.images, weight.size(0), w.out_height, w.out_width}, x.options(),
                       c10::MemoryFormat::ChannelsLast);
    apply(w, x, weight, y, /*transposed=*/false);
    return y;
  }

  [[nodiscard]] at::Tensor for_input(const at::Tensor& gradient, const at::Tensor& x,
                                     const at::Tensor& weight) const {
    if (own == nullptr) return std::get<0>(library(gradient, x, weight, {true, false}));
    auto for_x = at::empty_like(x);
    apply(windows_3x3(x, conv), gradient, weight, for_x, /*transposed=*/true);
    return for_x;
  }

  [[nodiscard]] at::Tensor for_weight(const at::Tensor& gradient, const at::Tensor& x,
                                      const at::Tensor& weight) const {
    if (own == nullptr) return std::get<1>(library(gradient, x, weight, {false, true}));
    auto result = at::empty_like(weight);
    const auto w = windows_3x3(x, conv);
    if (conv.groups > 1) {
      own->run(DepthwiseWeightGradient{w, address(x), address(gradient), address(result)});
    } else {
      own->run(WinogradWeightGradient{w, static_cast<int>(weight.size(0)), address(x),
                                      address(gradient), address(result)});
    }
    return result;
  }

  void apply(const Windows& w, const at::Tensor& from, const at::Tensor& weight,
             const at::Tensor& to, bool transposed) const {
    if (conv.groups > 1) {
      own->run(Depthwise{w, address(from), address(weight), address(to), transposed});
    } else {
      own->run(Winograd{w, static_cast<int>(weight.size(0)), address(from), address(weight),
                        address(to), transposed});
    }
  }

  [[nodiscard]] std::tuple<at::Tensor, at::Tensor, at::Tensor> library(
      const at::Tensor& gradient, const at::Tensor& x, const at::Tensor& weight,
      std::array<bool, 3> wanted) const {
    return at::convolution_backward(gradient, x, weight, std::nullopt, conv.stride, conv.padding,
                                    conv.dilation, /*transposed=*/false, {0, 0}, conv.groups,
                                    wanted);
  }
};

}  // namespace

bool is_depthwise(const Convolution& conv, std::int64_t channels, at::IntArrayRef weight) {
  const auto [stride, padding, dilation, groups] = conv;
  return groups == channels && weight.equals({channels, 1, 3, 3}) && padding == dilation &&
         stride[0] == stride[1] && dilation[0] == dilation[1] &&
         std::min(stride[0], dilation[0]) == 1 && std::max(stride[0], dilation[0]) <= 2;
}

bool suits_winograd(const Convolution& conv, std::int64_t channels, at::IntArrayRef weight) {
  constexpr std::array<std::int64_t, 2> ones{1, 1};
  const auto suits = [](std::int64_t count) {
    return count % winograd_channel_multiple == 0 && count > 0 && count <= 128;
  };
  return conv.groups == 1 && conv.stride == ones && conv.padding == ones && conv.dilation == ones &&
         weight.slice(1).equals({channels, 3, 3}) && suits(channels) && suits(weight[0]);
}

at::Tensor convolve_apart(const at::Tensor& input, const at::Tensor& filters,
                          const Convolution& conv, Backend* own,
                          std::shared_ptr<SecondStream> stream) {
  const auto x = dense(input);
  // A copy's backward pass would read the gradient before the stream has been waited for.
  const auto weight = stream ? filters : dense(filters);
  const ConvolutionPasses passes{conv, own};
  const auto backward = [passes, stream = std::move(stream), wants_x = x.requires_grad(),
                         wants_weight = weight.requires_grad()](const Tensors& saved,
                                                                const Tensors& gradients) {
    Tensors for_inputs(2);
    const auto gradient = dense(gradients[0]);
    if (!gradient.defined()) return for_inputs;
    if (wants_x) for_inputs[0] = passes.for_input(gradient, saved[0], saved[1]);
    if (!wants_weight) return for_inputs;
    // Starting it second lets it overlap the next layers, which wait for memory.
    const auto work = [&] { return passes.for_weight(gradient, saved[0], saved[1]); };
    for_inputs[1] = stream ? stream->run({gradient, saved[0], saved[1]}, work) : work();
    return for_inputs;
  };
  return attach_backward({x, weight}, {passes.forward(x, weight)}, {x, weight}, backward).front();
}

bool is_first_layer(const Convolution& conv, std::int64_t channels) {
  return channels < 4 && conv.groups == 1 && conv.dilation[1] == 1 && conv.stride[1] >= 1;
}

at::Tensor convolve_padded(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                           const Convolution& conv) {
  constexpr std::int64_t channels = 8;
  const auto stride = conv.stride[1];
  const auto padding = conv.padding[1];
  const std::int64_t fold = stride == 2 ? 2 : 1;
  const auto widened = [&](const at::Tensor& tensor, std::int64_t left, std::int64_t width) {
    const auto padded = at::constant_pad_nd(
        tensor.permute({0, 2, 3, 1}),
        {0, channels / fold - tensor.size(1), left, width - tensor.size(3) - left});
    return padded.reshape({tensor.size(0), tensor.size(2), -1, channels}).permute({0, 3, 1, 2});
  };
  const auto taps = (weight.size(3) + fold - 1) / fold * fold;
  const auto last_window = (x.size(3) + 2 * padding - weight.size(3)) / stride;
  return at::conv2d(widened(x, padding, last_window * stride + taps), widened(weight, 0, taps),
                    bias, {conv.stride[0], stride / fold}, {conv.padding[0], 0}, conv.dilation);
}

}  // namespace yoke::trainer::kernels
