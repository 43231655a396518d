#pragma once

// These functions turn labels into class numbers. They throw std::invalid_argument.

#include "trainer/data/listing.hpp"

namespace yoke::trainer {

struct LabelledFile {
  std::string path, label;
  Extent extent{};
};

/// Adds the files to a listing that has none, as its training set. They are sorted by class and
/// path, as class folders are, so the order of shards or rows does not matter. Classes are sorted
/// by name, or by value if all are numbers.
void add_labelled(Listing& listing, std::vector<LabelledFile> files);

/// Returns the index in `known` of each of `names`, or -1. If the names are `numbered` from 0 and
/// the known ones are not, each number is taken as an index, with a warning about `what`.
std::vector<std::int32_t> match_classes(const std::vector<std::string>& names, bool numbered,
                                        const std::vector<std::string>& known,
                                        const std::string& what,
                                        std::vector<std::string>& warnings);

/// Replaces a listing's validation set with that of `other`, or with all of `other` if it has none.
void set_validation(Listing& listing, const Listing& other, const std::string& name_of_other);

}  // namespace yoke::trainer
