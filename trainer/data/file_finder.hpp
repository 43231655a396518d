#pragma once

#include <unordered_map>

#include "trainer/data/image_tree.hpp"

namespace yoke::trainer {

/// Finds the images that a table's cells name. A cell may lack the ending or the leading folders,
/// or have the leading folders of another machine.
class FileFinder {
 public:
  explicit FileFinder(const FileNames& images);

  /// Returns the images that agree with the cell as far back as both go.
  [[nodiscard]] FileNames matches(const std::string& cell) const;

 private:
  std::unordered_multimap<std::string, std::string> by_stem_;
};

/// Returns a cell as a path without dots or backslashes between its parts.
std::string path_in_cell(std::string cell);

}  // namespace yoke::trainer
