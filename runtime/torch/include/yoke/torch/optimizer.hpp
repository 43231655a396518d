#pragma once

#include <array>
#include <vector>

#include "yoke/scaling.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke {

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::sgd;
  double momentum = 0.9;  ///< Adam's first beta
  bool nesterov = false;
  double weight_decay = 0;  ///< not applied to biases and batch-norm scales
  /// For float16: the loss is multiplied by a factor that adapts, and a step whose gradients overflow is skipped.
  bool scale_loss = false;
};

/// Updates all parameters with fused kernels. Nothing in a step waits for the device.
class Optimizer {
 public:
  Optimizer(const NamedTensors& parameters, const OptimizerOptions& options);

  /// What to call backward() on.
  [[nodiscard]] at::Tensor scaled(const at::Tensor& loss) const;

  /// Every parameter must have a gradient. Their joint norm is first clipped to `max_norm`, unless that is 0.
  void step(double rate, double max_norm = 0);
  /// The same with the rate as a number on the device, float on a GPU, where a CUDA graph reads it anew at each replay.
  void step(const at::Tensor& rate, double max_norm = 0);

  /// The live state, to be saved or copied into.
  [[nodiscard]] const NamedTensors& state() const { return state_; }

 private:
  struct Group {
    std::vector<at::Tensor> parameters, first_moments, second_moments, steps;
    double weight_decay = 0;
  };

  void update(const Group& group, const at::Tensor& rate, const std::optional<at::Tensor>& overflowed) const;

  OptimizerOptions options_;
  std::array<Group, 2> groups_;
  NamedTensors state_;
};

}  // namespace yoke
