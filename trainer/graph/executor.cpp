#include "trainer/graph/executor.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/selu.h>

#include "trainer/kernels/cpu/layers.hpp"

namespace yoke::trainer {
namespace {

/// Runs one instruction. It has an overload for each kind of layer.
struct LayerCall {
  const std::vector<at::Tensor>& values;
  const std::vector<std::size_t>& inputs;
  const LayerTensors& tensors;
  const PassInputs& pass;
  bool training, in_place;
  const at::Tensor& x = values[inputs.front()];

  at::Tensor operator()(const Input& /*input*/) const { return x; }

  at::Tensor operator()(const Conv& conv) const {
    return at::conv2d(x, tensors.weight, tensors.bias, conv.stride, conv.padding(), conv.dilation,
                      conv.groups);
  }

  at::Tensor operator()(const Linear& /*linear*/) const {
    return at::linear(x.flatten(1), tensors.weight, tensors.bias);
  }

  at::Tensor operator()(const BatchNorm& norm) const {
    const auto& [weight, bias, running_mean, running_var] = tensors;
    return batch_norm(x, {weight, bias, running_mean, running_var, norm.epsilon}, training,
                      pass.sync);
  }

  at::Tensor operator()(const Relu& /*relu*/) const { return in_place ? x.relu_() : x.relu(); }
  at::Tensor operator()(const Relu6& /*relu6*/) const { return at::hardtanh(x, 0, 6); }

  at::Tensor operator()(const Selu& /*selu*/) const {
    return in_place ? selu_in_place(x) : at::selu(x);
  }

  at::Tensor operator()(const MaxPool& pool) const {
    const auto& [kernel, stride, padding, ceil_mode] = pool.window;
    if (kernel == 2 && stride == 2 && padding == 0 && !ceil_mode) return max_pool_2x2(x);
    return at::max_pool2d(x, kernel, stride, padding, /*dilation=*/1, ceil_mode);
  }

  at::Tensor operator()(const AveragePool& pool) const {
    const auto& [kernel, stride, padding, ceil_mode] = pool.window;
    // LibTorch 2.11's CUDA gradient for channels last forgets the padding.
    const auto input = x.is_cuda() && padding > 0 ? x.contiguous() : x;
    return at::avg_pool2d(input, kernel, stride, padding, ceil_mode, /*count_include_pad=*/false);
  }

  at::Tensor operator()(const AdaptiveAveragePool& pool) const {
    return at::adaptive_avg_pool2d(x, {pool.side, pool.side});
  }

  at::Tensor operator()(const Add& /*add*/) const {
    const auto& other = values[inputs[1]];
    return in_place ? x.add_(other) : x + other;
  }

  at::Tensor operator()(const Concat& /*concat*/) const {
    std::vector<at::Tensor> parts;
    for (const auto input : inputs) parts.push_back(values[input]);
    return at::cat(parts, 1);
  }

  at::Tensor operator()(const Dropout& dropout) const {
    return at::dropout(x, dropout.probability, training);
  }

  at::Tensor operator()(const DropPath& drop) const {
    if (!training) return x;
    const auto kept = 1 - pass.run_fraction * drop.final_probability;
    const auto mask = at::empty({x.size(0), 1, 1, 1}, kept.options()).uniform_().lt_(kept);
    return x * (mask / kept).to(x.scalar_type());
  }

  at::Tensor operator()(const Shift& /*shift*/) const {
    return at::constant_pad_nd(x, {-1, 1, -1, 1});
  }

  at::Tensor operator()(const Subsample& subsample) const {
    const auto extra = subsample.channels - x.size(1);
    const auto every_other = x.slice(2, 0, {}, 2).slice(3, 0, {}, 2);
    return at::constant_pad_nd(every_other, {0, 0, 0, 0, extra / 2, extra - extra / 2});
  }
};

}  // namespace

std::vector<at::Tensor> execute(const Plan& plan, const LayerGraph& graph,
                                const std::vector<LayerTensors>& tensors, const at::Tensor& images,
                                const PassInputs& pass) {
  const bool training = plan.mode == Mode::training;
  std::vector<at::Tensor> values(graph.layers().size());
  values[0] = images;
  for (const auto& [index, in_place, releases] : plan.instructions) {
    const auto& layer = graph.layers()[index];
    const LayerCall call{values, layer.inputs, tensors[index], pass, training, in_place};
    values[index] = std::visit(call, layer.op);
    for (const auto released : releases) values[released].reset();
  }
  std::vector<at::Tensor> logits;
  for (const auto& output : plan.outputs) logits.push_back(values[output.layer]);
  return logits;
}

}  // namespace yoke::trainer
