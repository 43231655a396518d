#pragma once

// The places in a network at which a kernel could be taken, each with a way to run it alone.

#include <functional>
#include <string>

#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer::kernels {

/// Makes the random inputs of an experiment.
struct Draw {
  c10::Device device;
  std::int64_t samples;
  c10::ScalarType precision;  ///< All values are exact in this type.
  c10::ScalarType type;       ///< Activations have this type.

  /// Returns a batch of `samples`, with the other sizes as given.
  [[nodiscard]] at::Tensor activations(at::IntArrayRef sizes) const;
  [[nodiscard]] at::Tensor floats(at::IntArrayRef sizes, double low, double high) const;
};

struct Experiment {
  /// It must leave its inputs as they were.
  std::function<Tensors(const KernelSet& kernels, bool training)> forward;
  Tensors leaves{};  ///< The backward pass gives the gradients of these.
  /// It is a whole network. Its gradients are compared as one vector, because some may be nothing
  /// but rounding errors.
  bool joint = false;
};

struct Site {
  Kernel kernel;
  std::string shape;  ///< It says all that tells this site from others of its kernel.
  std::function<Experiment(const Draw& draw)> prepare;
  int layers = 0;                  ///< The kernel computes so many of the model's layers here.
  std::int64_t least_samples = 1;  ///< With fewer, the result is mostly rounding errors.
};

struct Survey {
  std::vector<Site> sites;
  Tensors weights;  ///< This is for KernelSet::weights.
};

}  // namespace yoke::trainer::kernels
