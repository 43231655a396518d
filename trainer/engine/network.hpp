#pragma once

#include <vector>

#include "trainer/models/graph.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke::trainer {

/// How one batch goes through a network.
struct Pass {
  bool training = false;
  at::Tensor run_fraction{};  ///< in training: how far the run has come, as a number on the device

  /// If set, batch norm is over the samples of all ranks, each of which must then make the pass.
  Communicator* peers = nullptr;
  /// For a rank that makes it with a stand-in sample, having none of its own.
  bool stand_in = false;
};

/// A graph and its tensors, on a device and with channels last.
class Network {
 public:
  /// Draws the weights from the CPU's generator.
  Network(Graph graph, c10::Device device);

  /// The logits. In training, the auxiliary heads' follow, as in graph().outputs().
  [[nodiscard]] std::vector<at::Tensor> forward(const at::Tensor& images, const Pass& pass) const;

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const NamedTensors& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<at::Tensor>& parameters_in_order() const { return in_order_; }
  /// Batch norm's running means and variances, as one tensor that the named ones are views of.
  [[nodiscard]] const at::Tensor& statistics() const { return statistics_; }

  /// All of it, under PyTorch's names.
  [[nodiscard]] NamedTensors state(std::int64_t steps) const;

  /// Whether any layer reads Pass::run_fraction.
  [[nodiscard]] bool follows_run_fraction() const { return follows_run_fraction_; }

  /// The layers that turn features into classes.
  [[nodiscard]] std::vector<std::string> head_names() const;

 private:
  struct Tensors {
    at::Tensor weight, bias, mean, variance;
  };

  void add_parameters(const Layer& layer, Tensors& tensors, c10::Device device);
  [[nodiscard]] at::Tensor apply(std::size_t index, const std::vector<at::Tensor>& values, const Pass& pass) const;

  Graph graph_;
  std::vector<Tensors> tensors_;
  std::vector<int> readers_;  ///< of each layer's output
  std::vector<bool> for_inference_, in_place_;
  bool follows_run_fraction_ = false;
  NamedTensors parameters_;
  std::vector<at::Tensor> in_order_;
  at::Tensor statistics_;
};

}  // namespace yoke::trainer
