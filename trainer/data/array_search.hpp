#pragma once

#include "trainer/data/arrays.hpp"

namespace yoke::trainer {

struct FoundArrays {
  Arrays arrays;
  std::vector<std::string> warnings{};  ///< These name the folders that were not used.
};

/// Makes synthetic data, or looks for IDX or CIFAR data at `path`: in that folder, in a subfolder
/// of a well-known name, or beside that file if it is one of theirs. Unless `take_first` is set, it
/// throws std::invalid_argument if the folder holds another data set too.
std::optional<FoundArrays> find_arrays(const std::string& path, bool take_first,
                                       const std::function<void()>& progress);

/// Returns whether find_arrays() would find any for this file, if it took the first.
bool has_arrays_beside(const std::filesystem::path& file);

}  // namespace yoke::trainer
