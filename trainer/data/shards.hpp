#pragma once

// WebDataset's shards, in which an image has its label in a .cls or .json file of the same name.
// These functions throw std::invalid_argument.

#include "trainer/data/archive_reader.hpp"
#include "trainer/data/labels.hpp"

namespace yoke::trainer {

struct Shard {
  std::string file;
  std::vector<LabelledFile> samples{};
  std::vector<std::string> unpaired{};  ///< These images have no label, or labels no image.
  std::string damage{};
};

/// Unless `labelled` is set, every image is a sample.
Shard shard_of(const std::string& file, const ArchiveIndex& index, bool labelled);

/// Shards whose names or folders say so are for validation. `path` is the user's name for them all.
Listing list_shards(const std::string& path, std::vector<Shard> shards, bool labelled);

}  // namespace yoke::trainer
