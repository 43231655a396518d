#pragma once

// A run's order, augmentation and split all follow from each sample's place in the listing. So a
// bad file that the user has removed keeps its place, and is skipped as it was before. The
// fingerprint proves that nothing else has changed.

#include <optional>
#include <set>

#include "trainer/data/listing.hpp"
#include "trainer/data/source.hpp"
#include "trainer/data/split.hpp"
#include "trainer/data/stage.hpp"

namespace yoke::trainer {

/// What an earlier start of a run knew of its data.
struct DataHistory {
  std::string fingerprint{};  ///< It is empty if it is not known.
  /// These are as as_text() gives them. They are relative to root_of() the data, and of --val-data.
  std::set<std::string> bad_files{}, bad_validation_files{};
  bool of_files = false;  ///< The data is known not to be arrays.
};

/// Returns the folder in which the samples of a data set lie. An archive counts as a folder.
std::filesystem::path root_of(const std::string& data);

/// A data set of image files, and the one that --val-data names.
struct FileSources {
  Source data;
  std::optional<Source> validation{};
  Stage stage{};
};

/// Returns the listing that has the history's fingerprint. Failing that, it returns what a new run
/// would get.
Listing list_as_before(const FileSources& sources, const DataHistory& history, HoldOut hold_out,
                       const std::function<void()>& progress);

}  // namespace yoke::trainer
