#pragma once

// The same weights go by different names, depending on what saved them.

#include <map>
#include <string>
#include <vector>

namespace yoke::trainer {

struct Renaming {
  /// Maps a stored name to the model's. Tensors outside the model's prefix are not in it.
  std::map<std::string, std::string> names;
  std::vector<std::string> notes;  ///< Each is like "without the prefix module.".
};

/// Finds the model's `wanted` names among the stored ones. It looks under a wrapper's prefix, as
/// DDP, torch.compile and Lightning add one, and knows the transformers library's names for a
/// ResNet. Throws std::invalid_argument if two prefixes hold the model equally well.
Renaming match_names(const std::vector<std::string>& stored,
                     const std::vector<std::string>& wanted);

}  // namespace yoke::trainer
