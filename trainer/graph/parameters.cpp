#include "trainer/graph/parameters.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace yoke::trainer {
namespace {

at::Tensor draw_weight(at::IntArrayRef sizes, Init init) {
  auto weight = at::empty(sizes);
  const auto fan_in = static_cast<double>(weight.numel()) / static_cast<double>(sizes[0]);
  const auto fan_out = static_cast<double>(weight.numel()) / static_cast<double>(sizes[1]);
  if (init == Init::uniform) return weight.uniform_(-1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
  if (init == Init::he) return weight.normal_(0, std::sqrt(2 / fan_out));
  if (init == Init::lecun) return weight.normal_(0, std::sqrt(1 / fan_in));
  return weight.normal_(0, 0.01);
}

/// Returns a layer's first weight and bias, on the CPU.
LayerTensors initial_values(const Operator& op, Shape input) {
  if (const auto* conv = std::get_if<Conv>(&op)) {
    const auto weight = draw_weight(
        {conv->channels, input.channels / conv->groups, conv->kernel, conv->kernel}, conv->init);
    return {weight, conv->bias ? at::zeros({conv->channels}) : at::Tensor()};
  }
  if (const auto* linear = std::get_if<Linear>(&op)) {
    return {draw_weight({linear->features, input.size()}, linear->init),
            at::zeros({linear->features})};
  }
  if (const auto* norm = std::get_if<BatchNorm>(&op)) {
    return {at::full({input.channels}, norm->initial_scale), at::zeros({input.channels})};
  }
  return {};
}

at::Tensor as_parameter(const at::Tensor& value, c10::Device device) {
  const auto format =
      value.dim() == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
  return at::empty(value.sizes(), at::TensorOptions(device), format).copy_(value).requires_grad_();
}

}  // namespace

Parameters::Parameters(const LayerGraph& graph, c10::Device device)
    : layers_(graph.layers().size()) {
  const auto keep = [&](const std::string& name, const at::Tensor& value) {
    if (!value.defined()) return value;
    return named_[name] = in_order_.emplace_back(as_parameter(value, device));
  };
  const auto& layers = graph.layers();
  std::int64_t channels = 0;
  for (std::size_t i = 1; i < layers.size(); ++i) {
    const auto& layer = layers[i];
    const auto values = initial_values(layer.op, layers[layer.inputs.front()].shape);
    layers_[i].weight = keep(layer.name + ".weight", values.weight);
    layers_[i].bias = keep(layer.name + ".bias", values.bias);
    if (!is_one_of<BatchNorm>(layer.op)) continue;
    batch_norms_.push_back({layer.name, i, channels, layer.shape.channels});
    channels += layer.shape.channels;
  }

  statistics_ = at::zeros({2, channels}, device);
  statistics_[1].fill_(1);
  for (const auto& [name, layer, first, count] : batch_norms_) {
    // Each view gets a version counter of its own. Otherwise autograd would take one layer's update
    // for damage to a tensor that another has saved.
    layers_[layer].running_mean = statistics_[0].narrow(0, first, count).variable_data();
    layers_[layer].running_var = statistics_[1].narrow(0, first, count).variable_data();
  }
}

std::int64_t Parameters::count() const {
  std::int64_t numbers = 0;
  for (const auto& parameter : in_order_) numbers += parameter.numel();
  return numbers;
}

NamedTensors Parameters::state_dict(std::int64_t steps, const at::Tensor& statistics) const {
  auto state = named_;
  for (const auto& [name, layer, first, count] : batch_norms_) {
    state[name + ".running_mean"] = statistics[0].narrow(0, first, count);
    state[name + ".running_var"] = statistics[1].narrow(0, first, count);
    state[name + ".num_batches_tracked"] = at::full({}, steps, at::kLong);
  }
  return state;
}

}  // namespace yoke::trainer
