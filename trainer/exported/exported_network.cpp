#include "trainer/exported/exported_network.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/rand.h>

#include "base/text.hpp"
#include "trainer/exported/fusion.hpp"
#include "trainer/exported/interpreter.hpp"

namespace yoke::trainer::exported {
namespace {

Parameters place_tensors(const Program& program, const NamedTensors& tensors, c10::Device device) {
  std::vector<Parameters::Entry> entries;
  for (const auto& [key, names, role] : program.tensors) {
    TORCH_CHECK(tensors.contains(key), "it lacks the tensor ", key);
    const auto& value = tensors.at(key);
    const bool needs_floats = role == TensorRole::trained || role == TensorRole::statistic;
    TORCH_CHECK(!needs_floats || value.scalar_type() == at::kFloat, key, " is not float32");
    const bool is_filter = value.dim() == 4 && key.ends_with("weight");
    entries.push_back({names, role, value, program.channels_last && is_filter});
  }
  return {std::move(entries), 1, device};
}

Program fused_if_possible(Program program) {
  if (!program.channels_last) return program;
  program.training = fuse(std::move(program.training));
  program.evaluation = fuse(std::move(program.evaluation));
  return program;
}

class ExportedNetwork final : public Network {
 public:
  ExportedNetwork(Program program, const NamedTensors& tensors, c10::Device device)
      : Network(place_tensors(program, tensors, device), program.heads),
        layer_count_(std::ssize(program.training.calls)),
        program_(fused_if_possible(std::move(program))),
        training_(program_.training, program_.torch_version, device),
        evaluation_(program_.evaluation, program_.torch_version, device) {}

  [[nodiscard]] std::vector<at::Tensor> train(const at::Tensor& images,
                                              const PassInputs& pass) const override {
    return logits_of(training_, images, pass);
  }

  [[nodiscard]] at::Tensor infer(const at::Tensor& images,
                                 const kernels::KernelSet& kernels) const override {
    return logits_of(evaluation_, images, {kernels}).front();
  }

  [[nodiscard]] std::int64_t count_layers() const override { return layer_count_; }

 private:
  [[nodiscard]] std::vector<at::Tensor> logits_of(const Interpreter& graph,
                                                  const at::Tensor& images,
                                                  const PassInputs& pass) const {
    Stack inputs{program_.channels_last ? images : images.contiguous()};
    for (std::size_t i = 0; i < program_.tensors.size(); ++i) inputs.emplace_back(parameters.at(i));
    auto logits = graph.run(std::move(inputs), parameters, pass);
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
                                      c10::Device device) {
  try {
    const auto image = program.image;
    auto network = std::make_unique<ExportedNetwork>(std::move(program), tensors, device);
    make_trial_passes(*network, image, device);
    return network;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    throw std::invalid_argument("it does not run: " +
                                join(words(error.what_without_backtrace()), " "));
  }
}

}  // namespace yoke::trainer::exported
