#pragma once

#include <ATen/core/ivalue.h>

#include <utility>
#include <vector>

#include "trainer/graph/parameters.hpp"
#include "trainer/graph/plan.hpp"
#include "trainer/kernels/batch_norm.hpp"
#include "trainer/kernels/kernel_set.hpp"
#include "yoke/scaling.hpp"

namespace yoke::trainer {

/// What a forward pass needs besides the images. Inference needs only the kernels.
struct PassInputs {
  const kernels::KernelSet& kernels;
  at::Tensor run_fraction{};  ///< This says how far the run has come, as a number on the device.
  BatchNormSync sync{};
};

/// A forward pass keeps its values in numbered slots. The first holds the images.
using Slots = std::vector<c10::IValue>;

/// Lists what a forward pass does, for running it in parts.
struct PassOutline {
  struct Operation {
    std::string name{};  ///< This is the module's, if it has tensors.
    std::vector<std::size_t> reads{}, writes{};
    std::vector<at::Tensor> tensors{};  ///< These are the parameters and buffers that it uses.
  };

  std::vector<Operation> operations;
  std::vector<std::size_t> outputs;
};

/// A model that is ready to run: a graph of layers, or an exported program.
class Network {
 public:
  virtual ~Network() = default;

  /// Returns the logits of each of `heads`.
  [[nodiscard]] virtual std::vector<at::Tensor> train(const at::Tensor& images,
                                                      const PassInputs& pass) const = 0;
  /// Returns the logits of the main head.
  [[nodiscard]] virtual at::Tensor infer(const at::Tensor& images,
                                         const kernels::KernelSet& kernels) const = 0;

  [[nodiscard]] virtual PassOutline outline(Mode mode) const = 0;
  /// Returns the slots before the first operation. The images may be undefined.
  [[nodiscard]] virtual Slots begin_pass(Mode mode, const at::Tensor& images) const = 0;
  /// Runs some of the outline's operations, and empties the slots that no later one reads.
  virtual void run(Mode mode, Range operations, Slots& slots, const PassInputs& pass) const = 0;

  /// Returns the number of layers, or operator calls, in a training pass.
  [[nodiscard]] virtual std::int64_t count_layers() const = 0;
  /// Returns whether autocast casts the images before anything else reads them.
  [[nodiscard]] virtual bool casts_images_first() const { return false; }
  [[nodiscard]] virtual bool reads_run_fraction() const { return false; }

  Parameters parameters;
  const std::vector<Head> heads;  ///< The main head is the first.

 protected:
  Network(Parameters tensors, std::vector<Head> outputs)
      : parameters(std::move(tensors)), heads(std::move(outputs)) {}
};

}  // namespace yoke::trainer
