#include "trainer/engine/network.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/selu.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "trainer/engine/batch_norm.hpp"
#include "trainer/engine/fast_layers.hpp"

namespace yoke::trainer {
namespace {

using Kind = Layer::Kind;

at::Tensor draw(at::IntArrayRef sizes, Init init) {
  auto weight = at::empty(sizes);
  const auto fan_in = static_cast<double>(weight.numel()) / static_cast<double>(sizes[0]);
  const auto fan_out = static_cast<double>(weight.numel()) / static_cast<double>(sizes[1]);
  if (init == Init::uniform) return weight.uniform_(-1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
  return weight.normal_(0, init == Init::he      ? std::sqrt(2 / fan_out)
                           : init == Init::lecun ? std::sqrt(1 / fan_in)
                                                 : 0.01);
}

at::Tensor drop_path(const at::Tensor& x, const at::Tensor& probability) {
  const auto kept = 1 - probability;
  return x * (at::empty({x.size(0), 1, 1, 1}, kept.options()).uniform_().lt_(kept) / kept).to(x.scalar_type());
}

at::Tensor subsample(const at::Tensor& x, std::int64_t channels) {
  const auto extra = channels - x.size(1);
  return at::constant_pad_nd(x.slice(2, 0, {}, 2).slice(3, 0, {}, 2), {0, 0, 0, 0, extra / 2, extra - extra / 2});
}

}  // namespace

Network::Network(Graph graph, c10::Device device)
    : graph_(std::move(graph)),
      tensors_(graph_.layers().size()),
      readers_(tensors_.size()),
      for_inference_(tensors_.size()),
      in_place_(tensors_.size()) {
  const auto& layers = graph_.layers();
  std::int64_t channels = 0;
  for (const auto& layer : layers) {
    if (layer.kind == Kind::batch_norm) channels += layer.shape.channels;
    follows_run_fraction_ |= layer.kind == Kind::drop_path;
    for (const auto input : layer.inputs) ++readers_[input];
  }
  statistics_ = at::zeros({2, channels}, device);
  statistics_[1].fill_(1);
  channels = 0;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto& layer = layers[i];
    if (!layer.name.empty()) add_parameters(layer, tensors_[i], device);
    if (layer.kind == Kind::batch_norm) {
      // Each with a version counter of its own, or one layer's update would look like damage to another's saved tensor.
      tensors_[i].mean = statistics_[0].narrow(0, channels, layer.shape.channels).variable_data();
      tensors_[i].variance = statistics_[1].narrow(0, channels, layer.shape.channels).variable_data();
      channels += layer.shape.channels;
    }
    // The backward passes of these do not need their outputs.
    const auto source = layer.inputs.empty() ? Kind::input : layers[layer.inputs[0]].kind;
    const std::array spare{Kind::conv, Kind::linear, Kind::batch_norm, Kind::add, Kind::max_pool};
    in_place_[i] = std::ranges::count(spare, source) > 0 && readers_[layer.inputs[0]] == 1;
  }
  for (const auto& output : graph_.outputs()) ++readers_[output.layer];
  for_inference_[graph_.outputs().front().layer] = true;
  for (auto i = layers.size(); i-- > 0;) {
    for (const auto input : layers[i].inputs) for_inference_[input] = for_inference_[input] || for_inference_[i];
  }
}

void Network::add_parameters(const Layer& layer, Tensors& tensors, c10::Device device) {
  const auto& input = graph_.layers()[layer.inputs[0]].shape;
  const auto& conv = layer.conv;
  const auto outputs = layer.shape.channels;
  const auto keep = [&](const char* part, const at::Tensor& value) {
    const auto format = value.dim() == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
    auto parameter = at::empty(value.sizes(), at::TensorOptions(device), format).copy_(value).requires_grad_();
    return parameters_[layer.name + part] = in_order_.emplace_back(parameter);
  };
  tensors.weight =
      keep(".weight", layer.kind == Kind::conv
                          ? draw({outputs, input.channels / conv.groups, conv.kernel, conv.kernel}, conv.init)
                      : layer.kind == Kind::linear ? draw({outputs, input.size()}, conv.init)
                                                   : at::full({outputs}, conv.init == Init::zero ? 0.0 : 1.0));
  if (conv.bias || layer.kind == Kind::batch_norm) tensors.bias = keep(".bias", at::zeros({outputs}));
}

at::Tensor Network::apply(std::size_t index, const std::vector<at::Tensor>& values, const Pass& pass) const {
  const auto& layer = graph_.layers()[index];
  const auto& [weight, bias, mean, variance] = tensors_[index];
  const auto& pool = layer.pool;
  auto x = values[layer.inputs[0]];
  switch (layer.kind) {
    case Kind::conv:
      return at::conv2d(x, weight, bias, pool.stride, pool.padding, layer.conv.dilation, layer.conv.groups);
    case Kind::linear:
      return at::linear(x.flatten(1), weight, bias);
    case Kind::batch_norm:
      return batch_norm(x, {weight, bias, mean, variance, layer.amount}, pass);
    case Kind::relu:
      return in_place_[index] ? x.relu_() : x.relu();
    case Kind::relu6:
      return at::hardtanh(x, 0, 6);
    case Kind::selu:
      return in_place_[index] ? selu_in_place(x) : at::selu(x);
    case Kind::max_pool:
      return max_pool(x, pool);
    case Kind::average_pool:
      // LibTorch 2.11's CUDA gradient for channels last forgets the padding.
      if (x.is_cuda() && pool.padding > 0) x = x.contiguous();
      return at::avg_pool2d(x, pool.kernel, pool.stride, pool.padding, pool.round_up, /*count_include_pad=*/false);
    case Kind::pool_to:
      return at::adaptive_avg_pool2d(x, {layer.shape.height, layer.shape.width});
    case Kind::add:
      return in_place_[index] ? x.add_(values[layer.inputs[1]]) : x + values[layer.inputs[1]];
    case Kind::concat: {
      std::vector<at::Tensor> parts;
      for (const auto input : layer.inputs) parts.push_back(values[input]);
      return at::cat(parts, 1);
    }
    case Kind::dropout:
      return at::dropout(x, layer.amount, pass.training);
    case Kind::drop_path:
      return pass.training ? drop_path(x, pass.run_fraction * layer.amount) : x;
    case Kind::shift:
      return at::constant_pad_nd(x, {-1, 1, -1, 1});
    case Kind::subsample:
      return subsample(x, layer.shape.channels);
    case Kind::input:
      break;
  }
  return x;
}

std::vector<at::Tensor> Network::forward(const at::Tensor& images, const Pass& pass) const {
  const auto& layers = graph_.layers();
  std::vector<at::Tensor> values(layers.size());
  auto unread = readers_;
  values[0] = images;
  for (std::size_t i = 1; i < layers.size(); ++i) {
    if (pass.training || for_inference_[i]) values[i] = apply(i, values, pass);
    for (const auto input : layers[i].inputs) {
      if (--unread[input] == 0) values[input].reset();
    }
  }
  std::vector<at::Tensor> logits;
  for (const auto& output : graph_.outputs()) {
    if (values[output.layer].defined()) logits.push_back(values[output.layer]);
  }
  return logits;
}

NamedTensors Network::state(std::int64_t steps) const {
  auto state = parameters_;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (!tensors_[i].mean.defined()) continue;
    const auto& name = graph_.layers()[i].name;
    state[name + ".running_mean"] = tensors_[i].mean;
    state[name + ".running_var"] = tensors_[i].variance;
    state[name + ".num_batches_tracked"] = at::full({}, steps, at::kLong);
  }
  return state;
}

std::vector<std::string> Network::head_names() const {
  std::vector<std::string> names;
  for (const auto& output : graph_.outputs()) names.push_back(graph_.layers()[output.layer].name);
  return names;
}

}  // namespace yoke::trainer
