#pragma once

#include <utility>
#include <vector>

#include "trainer/graph/parameters.hpp"
#include "trainer/kernels/batch_norm.hpp"
#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer {

/// What a forward pass needs besides the images. Inference needs only the kernels.
struct PassInputs {
  const kernels::KernelSet& kernels;
  at::Tensor run_fraction{};  ///< This says how far the run has come, as a number on the device.
  BatchNormSync sync{};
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
