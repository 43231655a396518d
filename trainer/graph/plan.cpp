#include "trainer/graph/plan.hpp"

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

}  // namespace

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
    Instruction instruction{i};
    instruction.in_place = is_one_of<Relu, Selu, Add>(layer.op) && readers[first] == 1 &&
                           may_be_overwritten(layers[first].op);
    for (const auto input : layer.inputs) {
      if (--unread[input] == 0) instruction.releases.push_back(input);
    }
    plan.instructions.push_back(std::move(instruction));
    plan.reads_run_fraction |= mode == Mode::training && is_one_of<DropPath>(layer.op);
  }
  return plan;
}

}  // namespace yoke::trainer
