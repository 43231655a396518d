#pragma once

// These functions read a run's folder. Any release may have written it, and the run may still be
// going or may have been killed.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "yoke/telemetry.hpp"

namespace yoke::tools {

struct Point {
  double x = 0, y = 0;
};
using Curve = std::vector<Point>;

struct RankSummary {
  Member member;
  std::optional<TimeSplit> time;
};

struct ClassScore {
  std::string name;
  std::int64_t correct = 0, total = 0;
};

/// Holds the contents of summary.json.
struct RunSummary {
  std::string status, model;
  std::int64_t steps = 0, global_batch = 0;
  std::optional<std::int64_t> batch_limit;  ///< More ranks do not grow the global batch past this.
  double planned_samples = 0, images_per_second = 0;
  std::optional<double> accuracy;
  std::vector<RankSummary> ranks;
  std::vector<int> stragglers;
  Verdict verdict;
  bool of_images = false;      ///< The samples are images, as in the trainer's runs.
  bool watched = false;        ///< The watch wrote the summary, for a program that is not yoke's.
  bool counts_samples = true;  ///< If not, each rank's optimizer step stands for one sample.

  std::int64_t epochs = 0;
  double samples_seen = 0;
  std::optional<double> train_loss, seconds_left, noise_scale;
  std::map<std::string, std::string> settings;  ///< These have the names of the trainer's flags.
  std::vector<ClassScore> per_class;
  /// This counts the samples of a class that were taken for another, by the two indexes.
  std::map<std::pair<std::size_t, std::size_t>, std::int64_t> mistakes;
};

/// Throws std::invalid_argument if the summary is missing, damaged or of an unknown format.
RunSummary read_summary(const std::filesystem::path& folder);

/// Holds a line of timing.jsonl. Its totals count from the start or resume at `from_step`.
struct Timing {
  std::int64_t step = 0, from_step = 0;
  double samples = 0, seconds = 0;
};

/// Reads timing.jsonl, and drops the training steps that a later resume repeated. Lines that cannot
/// be read are left out, and named in `warnings`.
std::vector<Timing> read_timing(const std::filesystem::path& folder,
                                std::vector<std::string>& warnings);

/// In each curve, x is the number of samples seen.
struct Curves {
  Curve loss, learning_rate, accuracy, throughput;
  std::map<std::string, Curve> validation;  ///< These are a program's own metrics, by name.
  std::int64_t last_step = 0;               ///< This is the last training step in metrics.jsonl.
};

/// Reads metrics.jsonl and timing.jsonl. Lines that cannot be read are left out, and named in
/// `warnings`.
Curves read_curves(const std::filesystem::path& folder, std::vector<std::string>& warnings);

}  // namespace yoke::tools
