#pragma once

// Recognises what a path that was given as data stands for. It throws std::invalid_argument, or
// ReadFailure.

#include <functional>
#include <string>
#include <vector>

namespace yoke::trainer {

struct Source {
  enum class Kind { arrays, folder, table, archives };

  std::string path;
  Kind kind = Kind::folder;
  std::vector<std::string> archives{};
};

/// Expands patterns such as train-{000..127}.tar and {train,val}.tar, as WebDataset does.
std::vector<std::string> expand_braces(const std::string& pattern);

struct SourceRequest {
  std::string flag, path;
  /// A run has read the path before, as arrays or under a release that knew only folders. Any file
  /// then stands for the arrays beside it, and other data sets in their folder do not matter.
  bool prefers_arrays = false;
  std::function<void()> progress = [] {};
};

Source identify_source(const SourceRequest& request);

}  // namespace yoke::trainer
