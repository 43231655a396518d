#include "tools/scale/printing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "tools/command_line.hpp"

namespace yoke::tools {
namespace {

void print_time_to_accuracy(const Study& study, double noise_scale) {
  Words speed_ups;
  for (const auto& count : study.counts) {
    speed_ups.push_back(fmt::format("{:.2f} on {}", study.speed_up_to_accuracy(count), count.gpus));
  }
  const int most = study.most_useful_gpus();
  const auto limit =
      most == study.counts.back().gpus
          ? "It still grows at the largest count"
          : fmt::format("More than {} hardly shorten that time", counted(most, "GPU"));
  fmt::print(
      "\nThe gradient noise scale is about {:.0f} samples, so the speed-up to a given accuracy is "
      "{}. {}. A trial sees only the start of a run, and the noise scale grows later.",
      noise_scale, join(speed_ups, ", "), limit);
}

}  // namespace

void print_study(const Study& study, const std::vector<Trial>& trials, bool of_throughput) {
  std::vector<Words> rows{{"GPUS", "SPEED-UP", "EFFICIENCY", "TIME", "GPU-HOURS", "SOURCE"}};
  const ScalingPoint* largest = nullptr;
  for (const auto& count : study.counts) {
    const double gpu_hours = count.gpus * count.hours;
    const int decimals = gpu_hours < 1 ? 3 : 1;
    rows.push_back({std::to_string(count.gpus), fmt::format("{:.2f}", count.speed_up),
                    fmt::format("{:.0f}%", 100 * count.efficiency), duration_text(count.hours),
                    fmt::format("{:.{}f}", gpu_hours, decimals),
                    count.predicted ? "predicted" : "measured"});
    if (!count.predicted) largest = &count;
  }
  print_table(rows);
  if (of_throughput) fmt::print("\nTIME and GPU-HOURS are for a million images.");
  if (const auto hours = study.hours_if_left_out) {
    const double error = *hours / largest->hours - 1;
    fmt::print("\nFitted without {0} GPUs, the model gives {1} for them, {2:+.0f}% off{3}.",
               largest->gpus, duration_text(*hours), 100 * error,
               std::abs(error) > 0.2 ? ", so do not rely on its predictions" : "");
  } else if (study.counts.size() > 1) {
    fmt::print("\nThe predictions are unchecked; that takes three counts.");
  }
  if (study.noise_scale) print_time_to_accuracy(study, *study.noise_scale);
  fmt::print("\nRecommended: {}: {}.\n", counted(study.recommended, "GPU"), study.reason);
  // The verdict on the next larger trial explains why it falls short.
  const auto next = std::ranges::find_if(
      trials, [&](auto& t) { return t.gpus > study.recommended && t.failure.empty(); });
  if (next == trials.end()) return;
  fmt::print("\nOn {} GPUs:\n{}\n", next->gpus, join(next->summary.verdict.lines, "\n"));
}

}  // namespace yoke::tools
