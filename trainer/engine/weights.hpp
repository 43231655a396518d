#pragma once

#include <optional>

#include "trainer/engine/network.hpp"
#include "trainer/run/run_state.hpp"

namespace yoke::trainer {

struct Weights {
  std::string source;  ///< for messages
  NamedTensors tensors;
  std::optional<ModelCard> card;  ///< published weights have none
};

/// Collective: rank 0 reads a safetensors file for all.
Weights read_weights(World& world, const std::string& path);

/// The content of model.safetensors.
std::string encode_weights(const NamedTensors& state, const ModelCard& card);

/// Copies weights into a network. Its heads keep their own if `new_classes`, or if their shapes differ; returns whether
/// they did. Auxiliary heads may be absent. Throws std::invalid_argument, naming the first tensor that does not fit.
bool load_weights(const Weights& weights, const Network& network, const std::string& model, bool new_classes);

}  // namespace yoke::trainer
