#pragma once

// Decides which folders of a data set are splits, and which are classes.

#include <string>
#include <vector>

#include "trainer/data/image_tree.hpp"

namespace yoke::trainer {

struct Layout {
  /// This folder holds the class folders to train on. It is the root if there are no splits.
  std::string train;
  /// This one holds those to validate on. It is empty if there is none.
  std::string validation;
  /// These say which reading was taken where another was possible.
  std::vector<std::string> warnings{};
  bool flat_validation = false;  ///< A list has the labels of the validation folder's images.
};

/// Throws std::invalid_argument, with the cure, if no reading is clearly the one that was meant.
Layout choose_layout(ImageTree& tree);

/// Returns the layout as release 0.1 read it, which knew only a few exact names. Its runs resume on
/// that.
Layout layout_by_exact_names(ImageTree& tree);

/// Returns warnings that name the folders and the loose images that a layout leaves out.
std::vector<std::string> describe_unused(ImageTree& tree, const Layout& layout);

}  // namespace yoke::trainer
