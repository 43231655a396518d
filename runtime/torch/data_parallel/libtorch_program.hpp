#pragma once

#include "runtime/torch/data_parallel/program.hpp"
#include "yoke/torch/data_parallel.hpp"

namespace yoke::data_parallel {

class LibTorchModel : public ProgramModel {
 public:
  explicit LibTorchModel(const torch::nn::Module& module);

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] TensorList parameters() const override;
  [[nodiscard]] TensorList buffers() const override;
  [[nodiscard]] std::vector<bool> training_modes() const override;
  [[nodiscard]] std::string how_to_get_device() const override;

 private:
  const torch::nn::Module& module_;
  std::vector<std::shared_ptr<torch::nn::Module>> submodules_;
};

/// Its state is the bytes that the optimizer's save() writes.
class LibTorchOptimizer : public ProgramOptimizer {
 public:
  explicit LibTorchOptimizer(torch::optim::Optimizer& optimizer) : optimizer_(optimizer) {}

  [[nodiscard]] bool wraps(const torch::optim::Optimizer& other) const {
    return &other == &optimizer_;
  }

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] Family family() const override;
  [[nodiscard]] std::vector<std::vector<at::Tensor>> groups() const override;
  [[nodiscard]] std::vector<std::size_t> group_sizes() const override;
  [[nodiscard]] std::vector<double> learning_rates() const override;
  void set_learning_rates(const std::vector<double>& rates) override;
  [[nodiscard]] std::string how_to_scale() const override;
  at::Tensor step(const Closure& closure) override;
  NamedTensors state() override;
  /// The other options stay the program's.
  bool restore(const NamedTensors& state, c10::Device device) override;

 private:
  torch::optim::Optimizer& optimizer_;
};

}  // namespace yoke::data_parallel
