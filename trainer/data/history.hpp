#pragma once

// A run's order, augmentation and split all follow from each sample's place in the listing. So a
// bad file that the user has removed keeps its place, and is skipped as it was before. The
// fingerprint proves that nothing else has changed.

#include <set>

#include "trainer/data/listing.hpp"
#include "trainer/data/split.hpp"

namespace yoke::trainer {

/// What an earlier start of a run knew of its data.
struct DataHistory {
  std::string fingerprint;  ///< It is empty if it is not known.
  /// These are relative to the data's folder, and as as_text() gives them.
  std::set<std::string> bad_files{};
};

/// Returns the listing of `root` that has the history's fingerprint. Failing that, it returns what
/// a new run would get.
Listing list_as_before(const std::filesystem::path& root, const DataHistory& history,
                       HoldOut hold_out, const std::function<void()>& progress);

}  // namespace yoke::trainer
