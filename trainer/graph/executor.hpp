#pragma once

#include <vector>

#include "trainer/graph/network.hpp"
#include "trainer/graph/plan.hpp"

namespace yoke::trainer {

/// A layer's tensors. Those that it lacks are undefined.
struct LayerTensors {
  at::Tensor weight, bias, running_mean, running_var;
};

/// Runs a plan of `graph`, and returns the logits of the plan's outputs.
std::vector<at::Tensor> execute(const Plan& plan, const LayerGraph& graph,
                                const Parameters& parameters,
                                const std::vector<LayerTensors>& tensors, const at::Tensor& images,
                                const PassInputs& pass);

}  // namespace yoke::trainer
