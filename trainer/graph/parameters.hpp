#pragma once

#include <vector>

#include "trainer/graph/layer_graph.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke::trainer {

/// A layer's tensors. Those that it lacks are undefined.
struct LayerTensors {
  at::Tensor weight, bias, running_mean, running_var;
};

/// The parameters and batch-norm statistics of a graph, on a device and with channels last.
class Parameters {
 public:
  /// Draws the weights from the CPU's generator, in the order of the layers.
  Parameters(const LayerGraph& graph, c10::Device device);

  [[nodiscard]] const LayerTensors& of_layer(std::size_t index) const { return layers_[index]; }
  [[nodiscard]] const NamedTensors& named() const { return named_; }
  [[nodiscard]] const std::vector<at::Tensor>& in_order() const { return in_order_; }
  [[nodiscard]] std::int64_t count() const;

  /// Returns all running means and variances as the two rows of one tensor. The layers' own are
  /// views of it.
  [[nodiscard]] const at::Tensor& statistics() const { return statistics_; }

  /// Returns everything under PyTorch's names, as after `steps` training steps. The batch-norm
  /// entries are views of the given `statistics`.
  [[nodiscard]] NamedTensors state_dict(std::int64_t steps, const at::Tensor& statistics) const;

 private:
  /// A batch norm's columns of the statistics.
  struct Columns {
    std::string name;
    std::size_t layer = 0;
    std::int64_t first = 0, count = 0;
  };

  std::vector<LayerTensors> layers_;
  NamedTensors named_;
  std::vector<at::Tensor> in_order_;
  std::vector<Columns> batch_norms_;
  at::Tensor statistics_;
};

}  // namespace yoke::trainer
