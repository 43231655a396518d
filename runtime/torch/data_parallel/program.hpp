#pragma once

// These interfaces are all that a Run sees of a program's model and optimizers. The C++ library and
// the Python package each implement them.

#include <functional>
#include <string>
#include <vector>

#include "yoke/torch/tensors.hpp"

namespace yoke::data_parallel {

using TensorList = std::vector<std::pair<std::string, at::Tensor>>;
using Closure = std::function<at::Tensor()>;

class ProgramModel {
 public:
  virtual ~ProgramModel() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  /// Returns a shared parameter once for each of its names.
  [[nodiscard]] virtual TensorList parameters() const = 0;
  [[nodiscard]] virtual TensorList buffers() const = 0;
  /// Returns whether each of its modules is in training mode.
  [[nodiscard]] virtual std::vector<bool> training_modes() const = 0;
  /// Returns how a program in this language names the rank's device.
  [[nodiscard]] virtual std::string how_to_get_device() const = 0;

  /// Returns whatever else of the program's a checkpoint is to hold. Only rank 0 is asked.
  [[nodiscard]] virtual NamedTensors extra_state() const { return {}; }
  virtual void restore_extra_state(const NamedTensors& /*state*/) {}
};

class ProgramOptimizer {
 public:
  enum class Family : std::uint8_t { sgd, lbfgs, other };

  virtual ~ProgramOptimizer() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Family family() const = 0;
  /// Returns the tensors of each parameter group.
  [[nodiscard]] virtual std::vector<std::vector<at::Tensor>> groups() const = 0;
  [[nodiscard]] virtual std::vector<std::size_t> group_sizes() const = 0;

  /// Returns the learning rate of each group, or nothing if the optimizer does not tell them.
  [[nodiscard]] virtual std::vector<double> learning_rates() const = 0;
  /// Takes as many as learning_rates() gives.
  virtual void set_learning_rates(const std::vector<double>& rates) = 0;
  /// Returns what to do if it tells none, and they must be scaled.
  [[nodiscard]] virtual std::string how_to_scale() const = 0;

  /// The closure may be empty.
  virtual at::Tensor step(const Closure& closure) = 0;

  /// A name in the result is empty, or begins with a dot.
  virtual NamedTensors state() = 0;
  /// Loads such a state, with the learning rates that it holds. Returns false if the optimizer has
  /// no way to store its state. Throws std::invalid_argument if the state does not fit.
  virtual bool restore(const NamedTensors& state, c10::Device device) = 0;
};

}  // namespace yoke::data_parallel
