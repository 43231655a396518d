#include "trainer/graph/layer_network.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "trainer/graph/executor.hpp"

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

/// Checkpoints hold the running means and the running variances as two rows.
Parameters draw_parameters(const LayerGraph& graph, Residence residence) {
  std::vector<Parameters::Entry> entries;
  std::vector<Parameters::Entry> variances;
  const auto add = [&](const std::string& name, const at::Tensor& value) {
    if (value.defined()) entries.push_back({{name}, TensorRole::trained, value, value.dim() == 4});
  };
  const auto& layers = graph.layers();
  for (const auto& [op, inputs, shape, name] : std::span(layers).subspan(1)) {
    const auto values = initial_values(op, layers[inputs.front()].shape);
    add(name + ".weight", values.weight);
    add(name + ".bias", values.bias);
    if (!is_one_of<BatchNorm>(op)) continue;
    const auto zeros = at::zeros({shape.channels});
    entries.push_back({{name + ".num_batches_tracked"}, TensorRole::step_count});
    entries.push_back({{name + ".running_mean"}, TensorRole::statistic, zeros});
    variances.push_back({{name + ".running_var"}, TensorRole::statistic, zeros.add(1)});
  }
  entries.insert(entries.end(), variances.begin(), variances.end());
  return {std::move(entries), 2, residence};
}

class LayerNetwork final : public Network {
 public:
  LayerNetwork(LayerGraph graph, Residence residence)
      : Network(draw_parameters(graph, residence), graph.heads()), graph_(std::move(graph)) {
    const auto tensors = parameters.tensors();
    for (const auto& layer : graph_.layers()) {
      const auto find = [&](const char* kind) {
        const auto found = tensors.find(layer.name + kind);
        return found == tensors.end() ? at::Tensor() : found->second;
      };
      layers_.push_back(
          {find(".weight"), find(".bias"), find(".running_mean"), find(".running_var")});
    }
  }

  [[nodiscard]] std::vector<at::Tensor> train(const at::Tensor& images,
                                              const PassInputs& pass) const override {
    return logits_of(training_plan_, images, pass);
  }

  [[nodiscard]] at::Tensor infer(const at::Tensor& images,
                                 const kernels::KernelSet& kernels) const override {
    return logits_of(inference_plan_, images, {kernels}).front();
  }

  [[nodiscard]] PassOutline outline(Mode mode) const override {
    PassOutline outline;
    for (const auto& instruction : plan_for(mode).instructions) {
      const auto& layer = graph_.layers()[instruction.layer];
      auto& operation = outline.operations.emplace_back();
      operation = {layer.name, layer.inputs, {instruction.last}};
      if (instruction.skip) operation.reads.push_back(*instruction.skip);
      const auto& [weight, bias, mean, variance] = layers_[instruction.layer];
      for (const auto& tensor : {weight, bias, mean, variance}) {
        if (tensor.defined()) operation.tensors.push_back(tensor);
      }
    }
    for (const auto& output : plan_for(mode).outputs) outline.outputs.push_back(output.layer);
    return outline;
  }

  [[nodiscard]] Slots begin_pass(Mode /*mode*/, const at::Tensor& images) const override {
    Slots slots(layers_.size());
    if (images.defined()) slots[0] = images;
    return slots;
  }

  void run(Mode mode, Range operations, Slots& slots, const PassInputs& pass) const override {
    std::vector<at::Tensor> values;
    for (auto& slot : slots) {
      values.push_back(slot.isTensor() ? std::exchange(slot, {}).toTensor() : at::Tensor());
    }
    execute(plan_for(mode), operations, graph_, parameters, layers_, values, pass);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i].defined()) slots[i] = std::move(values[i]);
    }
  }

  [[nodiscard]] std::int64_t count_layers() const override { return training_plan_.count_layers(); }

  [[nodiscard]] bool casts_images_first() const override {
    return std::ranges::all_of(graph_.layers(), [](const Layer& layer) {
      return is_one_of<Conv, Linear>(layer.op) || std::ranges::count(layer.inputs, 0U) == 0;
    });
  }

  [[nodiscard]] bool reads_run_fraction() const override {
    return training_plan_.reads_run_fraction;
  }

 private:
  [[nodiscard]] const Plan& plan_for(Mode mode) const {
    return mode == Mode::training ? training_plan_ : inference_plan_;
  }

  [[nodiscard]] std::vector<at::Tensor> logits_of(const Plan& plan, const at::Tensor& images,
                                                  const PassInputs& pass) const {
    std::vector<at::Tensor> values(layers_.size());
    values[0] = images;
    execute(plan, {0, std::ssize(plan.instructions)}, graph_, parameters, layers_, values, pass);
    std::vector<at::Tensor> logits;
    for (const auto& output : plan.outputs) logits.push_back(values[output.layer]);
    return logits;
  }

  LayerGraph graph_;
  Plan training_plan_ = lower(graph_, Mode::training);
  Plan inference_plan_ = lower(graph_, Mode::inference);
  std::vector<LayerTensors> layers_;
};

}  // namespace

std::unique_ptr<Network> make_network(LayerGraph graph, Residence residence) {
  return std::make_unique<LayerNetwork>(std::move(graph), residence);
}

}  // namespace yoke::trainer
