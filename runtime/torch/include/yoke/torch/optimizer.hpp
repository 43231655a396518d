#pragma once

#include <array>
#include <set>
#include <vector>

#include "yoke/scaling.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke {

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::sgd;
  double momentum = 0.9;  ///< For Adam, this is beta1.
  bool nesterov = false;
  double weight_decay = 0;  ///< Biases and batch-norm scales are not decayed.
  /// Turns on dynamic loss scaling for float16, as in GradScaler. A training step whose gradients
  /// overflow is skipped.
  bool scale_loss = false;
};

/// Updates all parameters with fused kernels. Nothing in a step waits for the device.
///
/// Muon and LARS treat only the weights that have several dimensions in their own way. For the
/// rest, Muon uses Adam with the same learning rate, and LARS uses SGD.
class Optimizer {
 public:
  Optimizer(const NamedTensors& parameters, const OptimizerOptions& options);
  /// Muon also leaves these parameters to Adam, as it should the last layer's.
  Optimizer(const NamedTensors& parameters, const OptimizerOptions& options,
            const std::set<std::string>& not_for_muon);

  /// Returns the tensor to call backward() on: the loss, times the loss scale if there is one.
  [[nodiscard]] at::Tensor scaled(const at::Tensor& loss) const;

  /// Updates the parameters, each of which must have a gradient. The total gradient norm is first
  /// clipped to `max_norm`, unless that is 0.
  void step(double learning_rate, double max_norm = 0);
  /// Does the same with the learning rate as a scalar tensor on the device, which must be float on
  /// a GPU. A CUDA graph reads it again at each replay.
  void step(const at::Tensor& learning_rate, double max_norm = 0);

  /// Returns the optimizer's own state tensors, to be saved or to be copied into.
  [[nodiscard]] const NamedTensors& state() const { return state_; }

 private:
  struct Group {
    std::vector<at::Tensor> parameters, first_moments, second_moments, steps;
    double weight_decay = 0;
  };

  void update(const Group& group, const at::Tensor& learning_rate,
              const std::optional<at::Tensor>& overflowed) const;

  OptimizerOptions options_;
  std::array<Group, 2> groups_;
  NamedTensors state_;
};

}  // namespace yoke
