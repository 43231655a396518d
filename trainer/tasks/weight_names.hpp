#pragma once

// The same weights go by different names, depending on what saved them.

#include <map>
#include <string>
#include <vector>

#include "trainer/graph/layer_graph.hpp"

namespace yoke::trainer {

struct Renaming {
  /// Maps a stored name to the model's. Tensors outside the model's prefix are not in it.
  std::map<std::string, std::string> names;
  std::vector<std::string> notes;  ///< Each is like "without the prefix module.".
};

/// Finds the model's layers among the stored names. It looks under a wrapper's prefix, as DDP,
/// torch.compile and Lightning add one, and knows the transformers library's names for a ResNet.
/// Throws std::invalid_argument if two prefixes hold the model equally well.
Renaming match_names(const std::vector<std::string>& stored, const LayerGraph& graph);

}  // namespace yoke::trainer
