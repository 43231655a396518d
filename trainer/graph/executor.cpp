#include "trainer/graph/executor.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/adaptive_avg_pool2d.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/selu.h>

#include <span>

#include "trainer/kernels/layers.hpp"

namespace yoke::trainer {
namespace {

kernels::Pooling pooling_of(Window window) {
  return {window.kernel, window.stride, window.padding, window.ceil_mode};
}

/// Runs one instruction. It has an overload for each kind of layer that can begin one.
struct LayerCall {
  const Instruction& instruction;
  const std::vector<at::Tensor>& values;
  const std::vector<std::size_t>& inputs;
  const LayerTensors& tensors;
  const Parameters& parameters;
  const PassInputs& pass;
  kernels::Layers& layers;
  bool training;
  bool in_place = instruction.in_place;
  const at::Tensor& x = values[inputs.front()];

  at::Tensor operator()(const Input& /*input*/) const { return x; }

  at::Tensor operator()(const Conv& conv) const {
    const kernels::Convolution shape{{conv.stride, conv.stride},
                                     {conv.padding(), conv.padding()},
                                     {conv.dilation, conv.dilation},
                                     conv.groups};
    std::optional<kernels::Pooling> pooling;
    if (instruction.pooling) pooling = pooling_of(*instruction.pooling);
    return layers.conv(x, tensors.weight, tensors.bias, shape, pooling, instruction.activation);
  }

  at::Tensor operator()(const Linear& /*linear*/) const {
    return layers.linear(x.flatten(1), tensors.weight, tensors.bias, instruction.activation);
  }

  at::Tensor operator()(const BatchNorm& norm) const {
    const auto& [weight, bias, running_mean, running_var] = tensors;
    const auto skip = instruction.skip ? values[*instruction.skip] : at::Tensor();
    return layers.batch_norm(x, {weight, bias, running_mean, running_var, norm.epsilon},
                             training && !parameters.is_frozen(running_mean), pass.sync, skip,
                             instruction.activation);
  }

  at::Tensor operator()(const Relu& /*relu*/) const { return in_place ? x.relu_() : x.relu(); }
  at::Tensor operator()(const Relu6& /*relu6*/) const { return at::hardtanh(x, 0, 6); }

  at::Tensor operator()(const Selu& /*selu*/) const {
    auto y = x;
    return in_place ? at::selu_(y) : at::selu(x);
  }

  at::Tensor operator()(const MaxPool& pool) const {
    return layers.max_pool(x, pooling_of(pool.window));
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
    // A slice's gradient is contiguous, so it has channels last only if the indexes have.
    const auto every_other = x.permute({0, 2, 3, 1}).slice(1, 0, {}, 2).slice(2, 0, {}, 2);
    return at::constant_pad_nd(every_other, {extra / 2, extra - extra / 2}).permute({0, 3, 1, 2});
  }
};

}  // namespace

void execute(const Plan& plan, Range instructions, const LayerGraph& graph,
             const Parameters& parameters, const std::vector<LayerTensors>& tensors,
             std::vector<at::Tensor>& values, const PassInputs& pass) {
  const bool training = plan.mode == Mode::training;
  kernels::Layers layers(pass.kernels);
  for (const auto& instruction :
       std::span(plan.instructions).subspan(instructions.first, instructions.count)) {
    const auto& layer = graph.layers()[instruction.layer];
    const LayerCall call{instruction, values, layer.inputs, tensors[instruction.layer],
                         parameters,  pass,   layers,       training};
    values[instruction.last] = std::visit(call, layer.op);
    for (const auto released : instruction.releases) values[released].reset();
  }
}

}  // namespace yoke::trainer
