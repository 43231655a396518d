#pragma once

// Reads a run's folder, which may be of any release, still be written, or have been left by a kill.

#include <filesystem>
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

/// summary.json.
struct RunSummary {
  std::string status, model;
  std::int64_t steps = 0, global_batch = 0;
  std::optional<std::int64_t> batch_limit;  ///< that the global batch would not pass on more ranks
  double planned_samples = 0, images_per_second = 0;
  std::optional<double> accuracy;
  std::vector<RankSummary> ranks;
  std::vector<int> stragglers;
  Verdict verdict;
  bool of_images = false;  ///< as the trainer's are
};

/// Throws std::invalid_argument if there is none, or it is not one.
RunSummary read_summary(const std::filesystem::path& folder);

/// A line of timing.jsonl: sums since the start that began after `from_step`.
struct Timing {
  std::int64_t step = 0, from_step = 0;
  double samples = 0, seconds = 0;
};

/// Without the steps that a later start made again.
std::vector<Timing> read_timing(const std::filesystem::path& folder);

/// Against the samples seen.
struct Curves {
  Curve loss, rate, accuracy, throughput;
};

Curves read_curves(const std::filesystem::path& folder);

}  // namespace yoke::tools
