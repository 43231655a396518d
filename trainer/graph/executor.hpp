#pragma once

#include <vector>

#include "trainer/graph/network.hpp"
#include "trainer/graph/plan.hpp"

namespace yoke::trainer {

/// A layer's tensors. Those that it lacks are undefined.
struct LayerTensors {
  at::Tensor weight, bias, running_mean, running_var;
};

/// Runs some instructions of a plan of `graph`. `values` has a place for each layer's output.
void execute(const Plan& plan, Range instructions, const LayerGraph& graph,
             const Parameters& parameters, const std::vector<LayerTensors>& tensors,
             std::vector<at::Tensor>& values, const PassInputs& pass);

}  // namespace yoke::trainer
