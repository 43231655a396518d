#pragma once

#include <vector>

#include "trainer/graph/parameters.hpp"
#include "trainer/graph/plan.hpp"
#include "trainer/kernels/batch_norm.hpp"

namespace yoke::trainer {

/// What a forward pass in training needs besides the images.
struct PassInputs {
  at::Tensor run_fraction{};  ///< This says how far the run has come, as a number on the device.
  BatchNormSync sync{};
};

/// Runs a plan of `graph`, and returns the logits of the plan's outputs.
std::vector<at::Tensor> execute(const Plan& plan, const LayerGraph& graph,
                                const Parameters& parameters, const at::Tensor& images,
                                const PassInputs& pass);

}  // namespace yoke::trainer
