#pragma once

// The arithmetic of a DataParallel run, and what its checkpoints hold besides tensors. The JSON form is a stored
// format: add to it, and never change it.

#include <string>
#include <vector>

#include "yoke/torch/data_parallel.hpp"

namespace yoke::parallel {

/// Things that two ranks, or two starts, must have in common; such as {"parameter fc.weight", "Float [10, 4]"}.
using Listing = std::vector<std::pair<std::string, std::string>>;

/// A sentence that names it, or nothing. `there` is where `theirs` is from, as in "on rank 0".
std::string first_difference(const Listing& mine, const Listing& theirs, const std::string& there);

std::string to_text(const Listing& listing);
Listing parse_listing(const std::string& text);

/// Throws std::invalid_argument, naming an option that cannot be right.
void check(const DataParallelOptions& options);

/// The options that shape the batches and the rate.
Listing list_settings(const DataParallelOptions& options);
/// All that the ranks must agree on.
Listing list_options(const DataParallelOptions& options);

/// One rank's samples of a global batch.
struct Part {
  Range range;
  /// Its share of the batch. With 0, the samples are another rank's: a program need not be able to take none.
  double weight = 0;
};

/// Of a short batch, ranks take two samples or none where they can, as batch norm fails on one.
Part part_of(std::int64_t batch, std::int64_t global_batch, int rank, int ranks);

struct Course {
  Listing model, settings;
  std::int64_t samples = 0, global_batch = 0;
  std::int64_t planned_epochs = 0;  ///< when the warm-up was settled
  std::uint64_t seed = 0;
  int world_size = 0;
  std::vector<std::vector<double>> first_rates;  ///< that the program gave each optimizer's groups

  std::int64_t step = 0;
  std::int64_t epoch = 0;     ///< from 0
  std::int64_t position = 0;  ///< in that epoch's order
  std::int64_t samples_seen = 0;
  double loss_sum = 0;  ///< over `loss_steps` steps of the epoch `loss_epoch`
  std::int64_t loss_steps = 0, loss_epoch = 0;
  std::int64_t done_epochs = 0;  ///< the number of epochs with which the run has ended, if it has

  /// The size of the global batch that begins at `at`; 0 at the end of the epoch.
  [[nodiscard]] std::int64_t batch_at(std::int64_t at, bool drop_last) const;
  /// Of a step of the current epoch.
  void add_loss(double loss);
};

/// `stored`, with what `fresh` changes in it; and a line in `notes` for each change. Throws std::invalid_argument for
/// another model or other data.
Course resume(Course stored, const Course& fresh, const std::string& folder, std::vector<std::string>& notes);

std::string to_text(const Course& course);
/// Throws std::invalid_argument if it is another kind of run's.
Course parse_course(const std::string& text, const std::string& folder);

}  // namespace yoke::parallel
