#pragma once

#include <optional>

#include "trainer/cli/run_state.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer {

struct Weights {
  std::string source;  ///< Messages name this.
  NamedTensors tensors;
  // Published weights have none of these four.
  std::optional<ModelCard> card{};
  std::optional<std::int64_t> step{};
  std::optional<Precision> precision{};
  KernelChoice kernels{};
  std::vector<std::string> notes{};  ///< These say how the tensors were renamed.
};

/// Returns text like "run/model.safetensors, from step 300".
std::string describe(const Weights& weights);

/// Returns the metadata with which a safetensors file describes a run's weights.
std::map<std::string, std::string> weights_metadata(const RunState& state);
/// Throws std::invalid_argument if that metadata is there but damaged.
Weights decode_weights(const std::string& source, TensorFile file);

/// Gives the tensors the names that they have in `network`, as match_names() finds them.
void rename_for(const Network& network, Weights& weights);

/// Copies weights into a network. Its heads keep their own if `new_classes`, or if their shapes
/// differ; returns whether they did. Auxiliary heads may be absent. Throws std::invalid_argument,
/// naming the first tensor that does not fit.
bool load_weights(const Weights& weights, const Network& network, const std::string& model,
                  bool new_classes);

}  // namespace yoke::trainer
