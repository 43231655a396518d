#pragma once

#include <utility>

#include "trainer/graph/executor.hpp"

namespace yoke::trainer {

/// A layer graph that is ready to run.
struct Network {
  Network(LayerGraph layers, c10::Device device)
      : graph(std::move(layers)), parameters(graph, device) {}

  /// Returns the logits of every head, in the order of the graph's outputs.
  [[nodiscard]] std::vector<at::Tensor> train(const at::Tensor& images,
                                              const PassInputs& pass) const {
    return execute(training_plan, graph, parameters, images, pass);
  }

  /// Returns the logits of the main head.
  [[nodiscard]] at::Tensor infer(const at::Tensor& images) const {
    return execute(inference_plan, graph, parameters, images, {}).front();
  }

  const LayerGraph graph;
  const Parameters parameters;
  const Plan training_plan = lower(graph, Mode::training);
  const Plan inference_plan = lower(graph, Mode::inference);
};

}  // namespace yoke::trainer
