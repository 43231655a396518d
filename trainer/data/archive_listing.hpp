#pragma once

#include <functional>

#include "trainer/data/listing.hpp"
#include "trainer/data/stage.hpp"

namespace yoke::trainer {

struct ArchiveRequest {
  std::string path;                   ///< The user gave this for all the archives.
  std::vector<std::string> archives;  ///< These are WebDataset shards, or one archive of folders.
  bool labelled = true;               ///< If not, all images are listed, in the archives' order.
  Stage stage{};
  std::function<void()> progress = [] {};
};

/// Lists the samples of archives, or takes the listing from the user's cache if no archive has
/// changed. Throws std::invalid_argument, or ReadFailure.
Listing list_archives(const ArchiveRequest& request);

}  // namespace yoke::trainer
