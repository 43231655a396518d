#pragma once

#include <vector>

#include "trainer/graph/layer_graph.hpp"

namespace yoke::trainer {

enum class Mode { training, inference };

/// Computes the output of one layer.
struct Instruction {
  std::size_t layer = 0;
  bool in_place = false;                ///< It may write over its first input.
  std::vector<std::size_t> releases{};  ///< No later instruction reads these layers' outputs.
};

/// Says what a forward pass runs, and in which order.
struct Plan {
  Mode mode = Mode::training;
  std::vector<Instruction> instructions{};
  std::vector<Output> outputs{};
  bool reads_run_fraction = false;
};

/// Returns the plan for a graph. For inference, it leaves out the auxiliary heads.
Plan lower(const LayerGraph& graph, Mode mode);

}  // namespace yoke::trainer
