#include "trainer/exported/exported_network.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/rand.h>

#include "base/text.hpp"
#include "trainer/exported/fusion.hpp"
#include "trainer/exported/interpreter.hpp"

namespace yoke::trainer::exported {
namespace {

Parameters place_tensors(const Program& program, const NamedTensors& tensors, Residence residence) {
  std::vector<Parameters::Entry> entries;
  for (const auto& [key, names, role] : program.tensors) {
    TORCH_CHECK(tensors.contains(key), "it lacks the tensor ", key);
    const auto& value = tensors.at(key);
    const bool needs_floats = role == TensorRole::trained || role == TensorRole::statistic;
    TORCH_CHECK(!needs_floats || value.scalar_type() == at::kFloat, key, " is not float32");
    const bool is_filter = value.dim() == 4 && key.ends_with("weight");
    entries.push_back({names, role, value, program.channels_last && is_filter});
  }
  return {std::move(entries), 1, residence};
}

Program fused_if_possible(Program program) {
  if (!program.channels_last) return program;
  program.training = fuse(std::move(program.training));
  program.evaluation = fuse(std::move(program.evaluation));
  return program;
}

class ExportedNetwork final : public Network {
 public:
  ExportedNetwork(Program program, const NamedTensors& tensors, Residence residence)
      : Network(place_tensors(program, tensors, residence), program.heads),
        layer_count_(std::ssize(program.training.calls)),
        program_(fused_if_possible(std::move(program))),
        training_(program_.training, program_.torch_version, residence.device),
        evaluation_(program_.evaluation, program_.torch_version, residence.device) {}

  [[nodiscard]] std::vector<at::Tensor> train(const at::Tensor& images,
                                              const PassInputs& pass) const override {
    return logits_of(Mode::training, images, pass);
  }

  [[nodiscard]] at::Tensor infer(const at::Tensor& images,
                                 const kernels::KernelSet& kernels) const override {
    return logits_of(Mode::inference, images, {kernels}).front();
  }

  [[nodiscard]] PassOutline outline(Mode mode) const override {
    PassOutline outline;
    for (const auto& call : graph_for(mode).calls) {
      auto& operation = outline.operations.emplace_back();
      for (const auto slot : call.inputs()) add_input(operation, slot.index);
      for (const auto slot : call.results) operation.writes.push_back(slot.index);
    }
    for (const auto slot : graph_for(mode).outputs) outline.outputs.push_back(slot.index);
    return outline;
  }

  [[nodiscard]] Slots begin_pass(Mode mode, const at::Tensor& images) const override {
    Slots slots(graph_for(mode).slots);
    if (images.defined()) slots[0] = program_.channels_last ? images : images.contiguous();
    for (std::size_t i = 0; i < program_.tensors.size(); ++i) slots[i + 1] = parameters.at(i);
    return slots;
  }

  void run(Mode mode, Range operations, Slots& slots, const PassInputs& pass) const override {
    (mode == Mode::training ? training_ : evaluation_).run(operations, slots, parameters, pass);
  }

  [[nodiscard]] std::int64_t count_layers() const override { return layer_count_; }

 private:
  [[nodiscard]] const Graph& graph_for(Mode mode) const {
    return mode == Mode::training ? program_.training : program_.evaluation;
  }

  void add_input(PassOutline::Operation& operation, std::size_t slot) const {
    if (slot == 0 || slot > program_.tensors.size()) return operation.reads.push_back(slot);
    const auto& tensor = parameters.at(slot - 1);
    if (!tensor.defined()) return;
    operation.tensors.push_back(tensor);
    const auto& names = program_.tensors[slot - 1].names;
    if (!names.empty()) operation.name = names.front().substr(0, names.front().rfind('.'));
  }

  [[nodiscard]] std::vector<at::Tensor> logits_of(Mode mode, const at::Tensor& images,
                                                  const PassInputs& pass) const {
    auto slots = begin_pass(mode, images);
    run(mode, {0, std::ssize(graph_for(mode).calls)}, slots, pass);
    std::vector<at::Tensor> logits;
    for (const auto slot : graph_for(mode).outputs) logits.push_back(slots[slot.index].toTensor());
    for (const auto& head : logits) {
      TORCH_CHECK(head.sizes().equals({images.size(0), program_.classes}), "a batch of ",
                  images.size(0), " gives logits of the shape ", head.sizes());
    }
    return logits;
  }

  std::int64_t layer_count_;
  Program program_;
  Interpreter training_, evaluation_;
};

void make_trial_passes(const Network& network, Shape image, c10::Device device) {
  const at::NoGradGuard no_grad;
  const auto buffers = network.parameters.copy_buffers();
  const auto images =
      at::rand({1, image.height, image.width, image.channels}, device).permute({0, 3, 1, 2});
  const kernels::KernelSet library;
  std::ignore = network.infer(images, library);
  std::ignore = network.train(images, {library});
  network.parameters.restore_buffers(buffers);
}

}  // namespace

std::unique_ptr<Network> make_network(Program program, const NamedTensors& tensors,
                                      Residence residence) {
  try {
    const auto image = program.image;
    auto network = std::make_unique<ExportedNetwork>(std::move(program), tensors, residence);
    if (!residence.weights_on_host) make_trial_passes(*network, image, residence.device);
    return network;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    throw std::invalid_argument("it does not run: " +
                                join(words(error.what_without_backtrace()), " "));
  }
}

}  // namespace yoke::trainer::exported
