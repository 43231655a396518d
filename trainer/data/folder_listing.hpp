#pragma once

// These functions list the samples of a tree of images. They throw std::invalid_argument, or
// ReadFailure.

#include "trainer/data/layout.hpp"
#include "trainer/data/listing.hpp"

namespace yoke::trainer {

/// Takes the reading that a new run gets: class folders, perhaps beside a flat validation folder
/// with a list of labels, or else flat folders with names such as cat.0.jpg.
Listing list_tree(ImageTree& tree);

/// Takes only the class folders of a layout.
Listing list_classes(ImageTree& tree, const Layout& layout);

}  // namespace yoke::trainer
