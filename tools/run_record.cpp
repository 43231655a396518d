#include "tools/run_record.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>

#include "base/text.hpp"

namespace yoke {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimeSplit, data, compute, communication, waiting, saving)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, cause, lines)

namespace tools {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timing, step, from_step, samples, seconds)

namespace {

using nlohmann::json;

template <class T>
std::optional<T> field(const json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return std::nullopt;
  return object[key].get<T>();
}

std::optional<double> accuracy_in(const json& object) {
  const auto score = field<json>(object, "eval");
  if (!score || score->at("total") == 0) return std::nullopt;
  return 100 * score->at("correct").get<double>() / score->at("total").get<double>();
}

using LineReader = std::function<void(const json&)>;

bool read_json_line(const std::string& line, const LineReader& use) {
  // A crash can leave NUL bytes, at which the parser would stop as if the line had ended.
  if (line.find('\0') != std::string::npos) return false;
  try {
    use(json::parse(line));
    return true;
  } catch (const json::exception&) {
    return false;
  }
}

std::string damaged_lines(const std::filesystem::path& path, std::vector<std::string> numbers) {
  constexpr std::size_t most_named = 10;
  const auto count = numbers.size();
  numbers.resize(std::min(count, most_named));
  auto list = join(numbers, ", ");
  if (count > most_named) list += fmt::format(" and {} more", count - most_named);
  return fmt::format("{}: left out {} {}, which cannot be read (damaged, or not fully written)",
                     path.string(), count == 1 ? "line" : "lines", list);
}

/// Calls `use` with each JSON line of a file, which may be missing. If `use` throws for a line that
/// lacks a value, it must have changed nothing.
void for_each_line(const std::filesystem::path& path, std::vector<std::string>& warnings,
                   const LineReader& use) {
  std::ifstream lines(path, std::ios::binary);
  if (!lines && errno == ENOENT) return;
  std::vector<std::string> damaged;
  std::size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (!trim(line).empty() && !read_json_line(line, use)) {
      damaged.push_back(std::to_string(number));
    }
  }
  if (!lines.eof()) {
    warnings.push_back(fmt::format("{}: left out everything from line {}: {}", path.string(),
                                   number + 1, std::strerror(errno)));
  }
  if (!damaged.empty()) warnings.push_back(damaged_lines(path, damaged));
}

/// Holds a line of metrics.jsonl. A number that was not finite is missing.
struct StepMetrics {
  double samples_seen = 0;
  std::optional<double> learning_rate, loss, accuracy;
  std::map<std::string, double> validation;
};

std::map<std::string, double> validation_metrics_in(const json& line) {
  constexpr std::string_view prefix = "val_";
  std::map<std::string, double> found;
  for (const auto& item : line.items()) {
    if (!item.key().starts_with(prefix) || !item.value().is_number()) continue;
    found[item.key().substr(prefix.size())] = item.value();
  }
  return found;
}

/// A resolved setting takes the place of the flag that was typed for it.
std::map<std::string, std::string> settings_in(const json& file) {
  auto settings = file.value("flags", std::map<std::string, std::string>());
  for (auto key : words(
           "model data world_size global_batch peak_lr epochs optimizer schedule precision seed")) {
    const auto value = file.value(key, json());
    if (value.is_null()) continue;
    std::ranges::replace(key, '_', '-');
    auto& text = settings[key == "world-size" ? "ranks" : key];
    text = value.is_string() ? value.get<std::string>() : value.dump();
    if (value.is_number_float()) text = fmt::format("{:.4g}", value.get<double>());
  }
  return settings;
}

RunSummary summary_of(const json& file) {
  RunSummary run{file.at("status"), file.at("model"), file.at("steps"), file.at("global_batch"),
                 field<std::int64_t>(file, "batch_limit")};
  run.planned_samples =
      file.at("epochs").get<double>() * field<double>(file, "epoch_size").value_or(0);
  run.images_per_second = file.at("images_per_second");
  run.of_images = file.contains("classes");
  run.watched = file.contains("watched");
  if (run.watched) run.counts_samples = file["watched"].at("counts_samples");
  run.accuracy = accuracy_in(file);
  run.epochs = file.at("epochs");
  run.samples_seen = field<double>(file, "samples_seen").value_or(0);
  run.train_loss = field<double>(file, "train_loss");
  run.seconds_left = field<double>(file, "seconds_left");
  run.noise_scale = field<double>(file, "gradient_noise_scale");
  run.settings = settings_in(file);
  const auto score = field<json>(file, "eval").value_or(json::object());
  for (const auto& each : score.value("per_class", json::array())) {
    run.per_class.push_back({each.at("class"), each.at("correct"), each.at("total")});
  }
  for (const auto& each : score.value("mistakes", json::array())) {
    run.mistakes[{each.at(0).get<std::size_t>(), each.at(1).get<std::size_t>()}] = each.at(2);
  }
  run.stragglers = file.at("stragglers").get<std::vector<int>>();
  run.verdict = field<Verdict>(file, "verdict").value_or(Verdict{});
  const auto verdict = field<json>(file, "verdict").value_or(json::object());
  for (const auto& note : verdict.value("notes", json::array())) run.verdict.lines.push_back(note);
  for (const auto& rank : file.at("ranks")) {
    run.ranks.push_back(
        {{0, rank.at("host"), field<std::string>(rank, "gpu").value_or(""), rank.at("cpus"),
          field<std::vector<int>>(rank, "spare_cpus").value_or(std::vector<int>{})},
         field<TimeSplit>(rank, "time")});
  }
  (void)file.at("ranks").at(0);  // This throws if the summary lists no rank.
  return run;
}

}  // namespace

RunSummary read_summary(const std::filesystem::path& folder) {
  const auto path = folder / "summary.json";
  std::ifstream stream(path, std::ios::binary);
  if (!stream && errno != ENOENT && errno != ENOTDIR) {
    throw std::invalid_argument(
        fmt::format("cannot read {}: {}", path.string(), std::strerror(errno)));
  }
  if (!stream) {
    throw std::invalid_argument(fmt::format("{} is not the folder of a run that has begun: {}: {}",
                                            folder.string(), path.string(), std::strerror(errno)));
  }
  try {
    const auto file = json::parse(stream);
    if (file.at("format") == 1) return summary_of(file);
  } catch (const std::exception& error) {
    throw std::invalid_argument(fmt::format("{} is not a summary of yoke's, or is damaged: {}",
                                            path.string(), error.what()));
  }
  throw std::invalid_argument(fmt::format(
      "{} does not have format 1, the only one that this release of yoke reads", path.string()));
}

std::vector<Timing> read_timing(const std::filesystem::path& folder,
                                std::vector<std::string>& warnings) {
  std::vector<Timing> lines;
  for_each_line(folder / "timing.jsonl", warnings, [&](const json& text) {
    const Timing line = text;
    const bool new_start =
        lines.empty() || line.from_step != lines.back().from_step || line.step <= lines.back().step;
    while (new_start && !lines.empty() && lines.back().step > line.from_step) lines.pop_back();
    lines.push_back(line);
  });
  return lines;
}

Curves read_curves(const std::filesystem::path& folder, std::vector<std::string>& warnings) {
  std::map<std::int64_t, StepMetrics> steps;
  for_each_line(folder / "metrics.jsonl", warnings, [&](const json& line) {
    const StepMetrics metrics{line.at("samples_seen"), field<double>(line, "lr"),
                              field<double>(line, "loss"), accuracy_in(line),
                              validation_metrics_in(line)};
    steps[line.at("step").get<std::int64_t>()] = metrics;
  });
  Curves curves;
  for (const auto& [step, metrics] : steps) {
    const auto& [seen, learning_rate, loss, accuracy, validation] = metrics;
    if (learning_rate) curves.learning_rate.push_back({seen, *learning_rate});
    if (loss) curves.loss.push_back({seen, *loss});
    if (accuracy) curves.accuracy.push_back({seen, *accuracy});
    for (const auto& [name, value] : validation) curves.validation[name].push_back({seen, value});
    curves.last_step = step;
  }
  Timing last;
  for (const auto& line : read_timing(folder, warnings)) {
    if (line.from_step != last.from_step) last = {};
    // A watched program has no metrics.
    if ((steps.empty() || steps.contains(line.step)) && line.seconds > last.seconds) {
      curves.throughput.push_back({steps.empty() ? line.samples : steps.at(line.step).samples_seen,
                                   (line.samples - last.samples) / (line.seconds - last.seconds)});
    }
    last = line;
  }
  return curves;
}

}  // namespace tools
}  // namespace yoke
