#pragma once

#include <optional>
#include <vector>

#include "trainer/graph/layer_graph.hpp"
#include "trainer/kernels/calls.hpp"

namespace yoke::trainer {

enum class Mode { training, inference };

/// Computes one layer, or a chain of layers that a fused kernel can compute together. A chain is
/// batch norm with an add, an activation or both. Or it is a convolution or linear layer that has a
/// bias, with an activation, and with max pooling between them in the case of a convolution.
struct Instruction {
  std::size_t layer = 0;
  std::size_t last = layer;  ///< The chain ends here. Only this layer's output is ever stored.
  std::optional<std::size_t> skip{};  ///< This layer's output is added to a batch norm's.
  std::optional<Window> pooling{};
  kernels::Activation activation = kernels::Activation::none;
  bool in_place = false;                ///< It may write over its first input.
  std::vector<std::size_t> releases{};  ///< No later instruction reads these layers' outputs.
};

/// Says what a forward pass runs, and in which order.
struct Plan {
  Mode mode = Mode::training;
  std::vector<Instruction> instructions{};
  std::vector<Output> outputs{};
  bool reads_run_fraction = false;

  [[nodiscard]] std::int64_t count_layers() const;
};

/// Returns the plan for a graph. For inference, it leaves out the auxiliary heads.
Plan lower(const LayerGraph& graph, Mode mode);

}  // namespace yoke::trainer
