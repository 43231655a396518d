#include "tools/run_record.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <functional>

namespace yoke {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimeSplit, data, compute, communication, waiting, saving)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, cause, lines)

namespace tools {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, step, from_step, samples, seconds)

namespace {

using nlohmann::json;

template <class T>
std::optional<T> field(const json& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? std::optional(object[key].get<T>()) : std::nullopt;
}

std::optional<double> accuracy_in(const json& object) {
  const auto score = field<json>(object, "eval");
  if (!score || score->at("total") == 0) return std::nullopt;
  return 100 * score->at("correct").get<double>() / score->at("total").get<double>();
}

/// Passes over a line that was cut short.
void for_each_line(const std::filesystem::path& path, const std::function<void(const json&)>& use) {
  std::ifstream lines(path, std::ios::binary);
  for (std::string line; std::getline(lines, line);) {
    try {
      use(json::parse(line));
    } catch (const json::exception&) {
      continue;
    }
  }
}

RunSummary summary_of(const json& file) {
  RunSummary run{file.at("status"), file.at("model"), file.at("steps"), file.at("global_batch"),
                 field<std::int64_t>(file, "batch_limit")};
  run.planned_samples = file.at("epochs").get<double>() * field<double>(file, "epoch_size").value_or(0);
  run.images_per_second = file.at("images_per_second");
  run.of_images = file.contains("classes");
  run.accuracy = accuracy_in(file);
  run.stragglers = file.at("stragglers").get<std::vector<int>>();
  run.verdict = field<Verdict>(file, "verdict").value_or(Verdict{});
  for (const auto& rank : file.at("ranks")) {
    run.ranks.push_back({{0, rank.at("host"), field<std::string>(rank, "gpu").value_or(""), rank.at("cpus"),
                          field<std::vector<int>>(rank, "spare_cpus").value_or(std::vector<int>{})},
                         field<TimeSplit>(rank, "time")});
  }
  (void)file.at("ranks").at(0);
  return run;
}

}  // namespace

RunSummary read_summary(const std::filesystem::path& folder) {
  const auto path = folder / "summary.json";
  std::ifstream stream(path, std::ios::binary);
  if (!stream) {
    throw std::invalid_argument(fmt::format("{} is not the folder of a run that has begun: {}: {}", folder.string(),
                                            path.string(), std::strerror(errno)));
  }
  try {
    const auto file = json::parse(stream);
    if (file.at("format") == 1) return summary_of(file);
  } catch (const std::exception& error) {
    throw std::invalid_argument(
        fmt::format("{} is not a summary of yoke's, or is damaged: {}", path.string(), error.what()));
  }
  throw std::invalid_argument(fmt::format("{} is from a later release of yoke", path.string()));
}

std::vector<Timing> read_timing(const std::filesystem::path& folder) {
  std::vector<Timing> lines;
  for_each_line(folder / "timing.jsonl", [&](const json& text) {
    const Timing line = text;
    const bool new_start = lines.empty() || line.from_step != lines.back().from_step || line.step <= lines.back().step;
    while (new_start && !lines.empty() && lines.back().step > line.from_step) lines.pop_back();
    lines.push_back(line);
  });
  return lines;
}

Curves read_curves(const std::filesystem::path& folder) {
  Curves curves;
  for_each_line(folder / "metrics.jsonl", [&](const json& line) {
    const double seen = line.at("samples_seen");
    curves.rate.push_back({seen, line.at("lr")});
    if (const auto loss = field<double>(line, "loss")) curves.loss.push_back({seen, *loss});
    if (const auto accuracy = accuracy_in(line)) curves.accuracy.push_back({seen, *accuracy});
  });
  Timing last;
  for (const auto& line : read_timing(folder)) {
    if (line.from_step != last.from_step) last = {};
    // There is a line of metrics for each step.
    if (line.step >= 1 && line.step <= std::ssize(curves.rate) && line.seconds > last.seconds) {
      curves.throughput.push_back(
          {curves.rate[line.step - 1].x, (line.samples - last.samples) / (line.seconds - last.seconds)});
    }
    last = line;
  }
  return curves;
}

}  // namespace tools
}  // namespace yoke
