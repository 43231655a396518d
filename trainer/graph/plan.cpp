#include "trainer/graph/plan.hpp"

#include <algorithm>

namespace yoke::trainer {
namespace {

/// Returns how often each layer's output is read. The caller of the pass reads the plan's outputs.
/// A layer that no output depends on reads nothing.
std::vector<int> count_readers(const std::vector<Layer>& layers,
                               const std::vector<Output>& outputs) {
  std::vector<int> readers(layers.size());
  for (const auto& output : outputs) ++readers[output.layer];
  for (auto i = layers.size(); i-- > 0;) {
    if (readers[i] == 0) continue;
    for (const auto input : layers[i].inputs) ++readers[input];
  }
  return readers;
}

/// Returns whether a layer's output is a tensor of its own, which its backward pass does not need.
bool may_be_overwritten(const Operator& op) {
  return is_one_of<Conv, Linear, BatchNorm, Add, MaxPool>(op);
}

kernels::Activation activation_of(const Operator& op) {
  if (is_one_of<Relu>(op)) return kernels::Activation::relu;
  if (is_one_of<Relu6>(op)) return kernels::Activation::relu6;
  if (is_one_of<Selu>(op)) return kernels::Activation::selu;
  return kernels::Activation::none;
}

/// Returns the longest chain from `first`. Its layers are neighbours, so nothing is reordered.
Instruction chain_from(std::size_t first, const std::vector<Layer>& layers,
                       const std::vector<int>& readers) {
  Instruction chain{first};
  const auto next = [&]() -> const Layer* {
    const auto after = chain.last + 1;
    if (readers[chain.last] != 1 || after == layers.size() || readers[after] == 0) return nullptr;
    return std::ranges::count(layers[after].inputs, chain.last) > 0 ? &layers[after] : nullptr;
  };
  const auto& op = layers[first].op;
  const bool is_norm = is_one_of<BatchNorm>(op);
  const bool is_biased_conv = is_one_of<Conv>(op) && std::get<Conv>(op).bias;
  if (!is_norm && !is_biased_conv && !is_one_of<Linear>(op)) return chain;

  if (const auto* add = next(); is_norm && add != nullptr && is_one_of<Add>(add->op)) {
    chain.skip = add->inputs[add->inputs[0] == first ? 1 : 0];
    ++chain.last;
  }
  if (const auto* pool = next();
      is_biased_conv && pool != nullptr && is_one_of<MaxPool>(pool->op)) {
    chain.pooling = std::get<MaxPool>(pool->op).window;
    ++chain.last;
  }
  if (const auto* activation = next()) chain.activation = activation_of(activation->op);
  if (chain.activation != kernels::Activation::none) ++chain.last;
  return chain;
}

}  // namespace

std::int64_t Plan::count_layers() const {
  std::size_t count = 0;
  for (const auto& instruction : instructions) count += instruction.last - instruction.layer + 1;
  return static_cast<std::int64_t>(count);
}

Plan lower(const LayerGraph& graph, Mode mode) {
  Plan plan{.mode = mode, .outputs = graph.outputs()};
  if (mode == Mode::inference) plan.outputs.resize(1);

  const auto& layers = graph.layers();
  const auto readers = count_readers(layers, plan.outputs);
  auto unread = readers;
  for (std::size_t i = 1; i < layers.size(); ++i) {
    if (readers[i] == 0) continue;
    const auto& layer = layers[i];
    const auto first = layer.inputs.front();
    auto instruction = chain_from(i, layers, readers);
    instruction.in_place = is_one_of<Relu, Selu, Add>(layer.op) && readers[first] == 1 &&
                           may_be_overwritten(layers[first].op);
    auto inputs = layer.inputs;
    if (instruction.skip) inputs.push_back(*instruction.skip);
    for (const auto input : inputs) {
      if (--unread[input] == 0) instruction.releases.push_back(input);
    }
    plan.reads_run_fraction |= mode == Mode::training && is_one_of<DropPath>(layer.op);
    i = instruction.last;
    plan.instructions.push_back(std::move(instruction));
  }
  return plan;
}

}  // namespace yoke::trainer
