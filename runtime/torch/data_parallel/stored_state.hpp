#pragma once

// What a DataParallel checkpoint holds besides tensors. Its JSON form is a stored format: keys may
// be added, and none may change.

#include <string>
#include <vector>

#include "runtime/training/train_state.hpp"

namespace yoke::data_parallel {

/// Things that two ranks, or two starts of a run, must have in common. An entry is like
/// {"parameter fc.weight", "Float [10, 4]"}.
using Listing = std::vector<std::pair<std::string, std::string>>;

/// Returns a sentence that names the first difference, or "". `there` says where `theirs` is from,
/// as in "on rank 0".
std::string first_difference(const Listing& mine, const Listing& theirs, const std::string& there);

std::string to_text(const Listing& listing);
Listing parse_listing(const std::string& text);

struct StoredState {
  Listing model, settings;
  std::int64_t samples = 0, global_batch = 0;
  std::int64_t planned_epochs = 0;  ///< The warm-up was settled for a run of this length.
  std::uint64_t seed = 0;
  int world_size = 0;
  /// The learning rates that the program gave each optimizer's groups.
  std::vector<std::vector<double>> first_rates;
  std::int64_t done_epochs = 0;  ///< If the run has ended, this is the .epochs that it had then.
  training::TrainState train{};
};

/// Returns `stored` with what `fresh` changes in it, and adds a line to `notes` for each change.
/// Throws std::invalid_argument for another model or other data.
StoredState resume(StoredState stored, const StoredState& fresh, const std::string& folder,
                   std::vector<std::string>& notes);

std::string to_text(const StoredState& state);
/// Throws std::invalid_argument if the text is of another program's run.
StoredState parse_stored_state(const std::string& text, const std::string& folder);

}  // namespace yoke::data_parallel
