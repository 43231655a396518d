#pragma once

// These functions list the samples of a table of files and labels. They throw
// std::invalid_argument, or ReadFailure.

#include "trainer/data/image_tree.hpp"
#include "trainer/data/listing.hpp"

namespace yoke::trainer {

bool has_table_ending(const std::filesystem::path& file);

struct TableRequest {
  std::string file;
  bool labelled = true;  ///< If not, only the files are read, in the table's order.
  std::vector<std::string>
      known{};  ///< These are the classes of the training set, if it is another.
  std::set<std::string> assumed{};  ///< These images count even if they are gone.
  std::function<void()> progress = [] {};
};

/// The cells are absolute paths, or relative to the table's folder. Failing that, their images are
/// looked for below that folder.
Listing list_table(const TableRequest& request);

/// Labels the given `images`, which are relative to `root`. The table may also be a bare list of
/// `known` classes, with a line for each image in order.
Listing list_table_of(const std::string& file, const std::string& root, const FileNames& images,
                      const std::vector<std::string>& known);

}  // namespace yoke::trainer
