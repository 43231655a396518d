#include "tools/status/run_status.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/text.hpp"

namespace yoke::tools {
namespace {

std::string state_of(const RunSummary& summary, Liveness liveness) {
  // A resume takes the folder some time before it writes its first summary.
  if (summary.status != "running") return liveness == Liveness::alive ? "starting" : summary.status;
  if (liveness == Liveness::alive) return "running";
  if (liveness == Liveness::frozen) return "frozen";
  return liveness == Liveness::unknown ? "running or killed" : "killed";
}

/// The summary of a run that has not ended is older than its metrics.
std::optional<double> recent_loss(const RunSummary& summary, const Curve& losses) {
  constexpr std::size_t most_steps = 50;
  if (summary.status != "running" || losses.empty()) return summary.train_loss;
  const auto last = std::span(losses).last(std::min(losses.size(), most_steps));
  double sum = 0;
  for (const auto& point : last) sum += point.y;
  return sum / static_cast<double>(last.size());
}

/// Of a program's own metrics it takes the first, whose name suggests which way is better.
void add_best_score(RunStatus& status, const Curves& curves) {
  if (!curves.accuracy.empty()) {
    status.score_name = "accuracy";
    status.best_score = std::ranges::max(curves.accuracy, {}, &Point::y).y;
  } else if (!curves.validation.empty()) {
    const auto& [name, curve] = *curves.validation.begin();
    const auto is_in_name = [text = lower_case(name)](auto& word) {
      return text.find(word) != std::string::npos;
    };
    const bool less_is_better =
        std::ranges::any_of(words("loss error perplexity ppl mse mae wer"), is_in_name);
    const auto [least, most] = std::ranges::minmax(curve, {}, &Point::y);
    status.score_name = (less_is_better ? "min " : "max ") + name;
    status.best_score = less_is_better ? least.y : most.y;
  }
}

std::optional<double> seconds_left_of(const RunSummary& summary, double samples_seen,
                                      double speed) {
  const double left = summary.planned_samples - samples_seen;
  if (summary.status == "done" || left <= 0) return std::nullopt;
  if (summary.seconds_left) {
    return *summary.seconds_left * left / (summary.planned_samples - summary.samples_seen);
  }
  return speed > 0 ? std::optional(left / speed) : std::nullopt;
}

std::string cell_for(const char* format, std::optional<double> value) {
  return value ? fmt::format(fmt::runtime(format), *value) : "";
}

}  // namespace

RunStatus status_of(const std::string& name, const RunSummary& summary, const Curves& curves,
                    Liveness liveness) {
  RunStatus status{name, state_of(summary, liveness), std::max(summary.steps, curves.last_step),
                   summary.epochs};
  const double seen =
      std::max(summary.samples_seen, curves.loss.empty() ? 0 : curves.loss.back().x);
  if (summary.planned_samples > 0) {
    status.epoch = seen / summary.planned_samples * static_cast<double>(summary.epochs);
  }
  status.loss = recent_loss(summary, curves.loss);
  add_best_score(status, curves);
  double speed = summary.images_per_second;
  if (speed <= 0 && !curves.throughput.empty()) speed = curves.throughput.back().y;
  if (speed > 0) status.samples_per_second = speed;
  status.seconds_left = seconds_left_of(summary, seen, speed);
  status.settings = summary.settings;
  return status;
}

Words differing_settings(const std::vector<RunStatus>& runs) {
  std::set<std::string> names;
  for (const auto& run : runs) {
    for (const auto& [name, value] : run.settings) {
      const auto differs = [&, &setting = name, &own = value](const RunStatus& other) {
        return !other.settings.empty() && value_of(other.settings, setting) != own;
      };
      if (std::ranges::any_of(runs, differs)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

std::vector<Words> status_table(const std::vector<RunStatus>& runs) {
  const auto settings = differing_settings(runs);
  std::vector<Words> rows{{"Run", "State", "Epoch", "Step", "Loss", "Best", "Samples/s", "Left"}};
  rows[0].insert(rows[0].end(), settings.begin(), settings.end());
  for (const auto& run : runs) {
    auto epoch = cell_for("{:.1f}", run.epoch);
    if (run.epoch) epoch += fmt::format("/{}", run.epochs);
    auto best = cell_for("{:.2f}%", run.best_score);
    if (run.best_score && run.score_name != "accuracy") {
      best = fmt::format("{} {:.4g}", run.score_name, *run.best_score);
    }
    auto& row = rows.emplace_back(Words{run.name, run.state, epoch, std::to_string(run.step),
                                        cell_for("{:.4f}", run.loss), best,
                                        cell_for("{:.0f}", run.samples_per_second),
                                        run.seconds_left ? duration_text(*run.seconds_left) : ""});
    for (const auto& name : settings) row.push_back(value_of(run.settings, name));
  }
  return rows;
}

}  // namespace yoke::tools
