#include "tools/report/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "tools/report/chart.hpp"
#include "tools/status/run_status.hpp"

namespace yoke::tools {
namespace {

using Runs = std::vector<ReportedRun>;
using Scale = Chart::Scale;
using Style = Series::Style;

constexpr auto page_head = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white; max-width: 1000px;
  margin: 0 auto; padding: 12px 20px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 8px 0 }
h2 { font-size: 18px; margin: 22px 0 8px }
h3 { font-size: 15px; margin: 14px 0 4px }
small, figcaption span { font-weight: normal; font-size: 13px; color: #555 }
.verdict { display: grid; grid-template-columns: 4em 1fr; border-left: 4px solid #009e73;
  background: #f6f7f8; padding: 8px 14px; margin: 10px 0 }
.verdict.alarm { border-color: #d55e00 }
dt { font-weight: 600 }
dd { margin: 0 }
table { border-collapse: collapse; width: 100%; margin: 12px 0; font-size: 14px }
th, td { text-align: left; padding: 3px 12px 3px 0; border-bottom: 1px solid #ddd;
  overflow-wrap: normal }
td:first-child { overflow-wrap: anywhere; min-width: 7em }
.wide { overflow-x: auto }
.confusion { width: auto; margin: 0 }
.confusion td, .confusion th { text-align: right; padding: 3px 8px; min-width: 1.5em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr));
  gap: 6px 28px }
figure { margin: 8px 0 }
figcaption { font-weight: 600 }
figcaption span { margin-left: 14px; white-space: nowrap; display: inline-block }
i { display: inline-block; width: 10px; height: 10px; margin-right: 5px }
svg { display: block; width: 100% }
text { font-size: 12px; fill: #555 }
.mid { text-anchor: middle }
.end { text-anchor: end }
.grid { stroke: #e4e4e4 }
polyline { fill: none; stroke-width: 1.7; stroke-linejoin: round }
.slow, figcaption .slow { fill: #d55e00; color: #d55e00; font-weight: 600 }
summary { cursor: pointer; margin: 6px 0 }
</style>
)";

bool has_alarm(const ReportedRun& run) {
  const auto& cause = run.summary.verdict.cause;
  return run.summary.status == "failed" ||
         (!cause.empty() && cause != "none" && cause != "too_short");
}

/// Counts the training steps. In an unfinished run, the metrics are newer than the summary.
std::int64_t steps_of(const ReportedRun& run) {
  return std::max(run.summary.steps, run.curves.last_step);
}

std::string verdict_box(const ReportedRun& run) {
  std::string rows;
  for (const auto& line : verdict_lines(run)) {
    const auto key = line.substr(0, line.find(' '));
    rows +=
        fmt::format("<dt>{}</dt><dd>{}</dd>", escaped(key), escaped(trim(line.substr(key.size()))));
  }
  return fmt::format(R"(<dl class="verdict{}">{}</dl>)"
                     "\n",
                     has_alarm(run) ? " alarm" : "", rows);
}

std::string unit_of(const Runs& runs) {
  const auto of_images = [](const ReportedRun& run) { return run.summary.of_images; };
  return std::ranges::all_of(runs, of_images) ? "Images" : "Samples";
}

/// Shows the table of `yoke status`, with each run's bottleneck.
std::string comparison(const Runs& runs) {
  std::vector<RunStatus> statuses;
  for (const auto& [name, summary, curves, liveness] : runs) {
    statuses.push_back(status_of(name, summary, curves, liveness));
  }
  const auto rows = status_table(statuses);
  std::string html = R"(<div class="wide"><table><tr>)";
  for (const auto& title : rows[0]) html += "<th>" + escaped(title);
  html += "<th>Bottleneck";
  for (std::size_t i = 0; i < runs.size(); ++i) {
    html += fmt::format(R"(<tr><td><i style="background:{}"></i>)", colour(i));
    for (const auto& cell : rows[i + 1]) html += escaped(cell) + "<td>";
    auto cause = runs[i].summary.verdict.cause;
    std::ranges::replace(cause, '_', ' ');
    if (cause != "too short") html += escaped(cause);
  }
  return html + "</table></div>\n";
}

std::string curve_chart(const Runs& runs, const std::string& title, Curve Curves::* curve,
                        Style style, Scale scale) {
  Chart chart{title, "samples seen", {}, scale};
  for (const auto& run : runs) {
    chart.series.push_back({run.name, run.curves.*curve, colour(chart.series.size()), style});
  }
  return line_chart(std::move(chart));
}

std::string validation_charts(const Runs& runs) {
  std::map<std::string, Chart> charts;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [name, curve] : runs[i].curves.validation) {
      const Chart empty{"Validation " + name, "samples seen", {}, Scale::log_if_wide};
      auto& chart = charts.emplace(name, empty).first->second;
      chart.series.push_back({runs[i].name, curve, colour(i), Style::dots});
    }
  }
  std::string html;
  for (auto& [name, chart] : charts) html += line_chart(std::move(chart));
  return html;
}

/// Draws the speed-up. It uses the scaling study if there is one, or else runs of one model on
/// different numbers of ranks, or else an estimate from the first run's time split.
std::string scaling_chart(const Runs& runs, const std::optional<Study>& study) {
  Series measured{"measured", {}, colour(0), Style::dots};
  Series estimated{
      study ? "predicted" : "estimated from the time split", {}, colour(1), Style::hollow};
  std::map<std::size_t, double> fastest;
  for (const auto& [name, run, curves, liveness] : runs) {
    if (run.model != runs[0].summary.model || run.images_per_second <= 0) continue;
    fastest[run.ranks.size()] = std::max(fastest[run.ranks.size()], run.images_per_second);
  }
  if (study) {
    for (const auto& count : study->counts) {
      auto& series = count.predicted ? estimated : measured;
      series.points.push_back({1.0 * count.gpus, count.speed_up});
    }
  } else if (fastest.size() > 1) {
    for (const auto& [ranks, speed] : fastest) {
      measured.points.push_back({static_cast<double>(ranks), speed / fastest.begin()->second});
    }
  } else if (const auto& ranks = runs[0].summary.ranks; ranks.size() > 1 && ranks[0].time) {
    std::vector<double> busy;
    for (const auto& rank : ranks) {
      const auto time = rank.time.value_or(TimeSplit{});
      busy.push_back((time.compute + time.data) / std::max(time.total(), 1e-9));
    }
    const auto count = static_cast<double>(ranks.size());
    estimated.points = {{1, 1}, {count, count * *std::ranges::min_element(busy)}};
  } else {
    return "";
  }
  const double first = (measured.points.empty() ? estimated : measured).points.front().x;
  const double last = (estimated.points.empty() ? measured : estimated).points.back().x;
  const Series ideal{"ideal", {{first, 1}, {last, last / first}}, "#999999", Style::dashed};
  return line_chart(
      {"Speed-up", "GPUs, or ranks", {ideal, estimated, measured}, Scale::from_zero, true});
}

std::string page_title(const Runs& runs, const std::optional<Study>& study) {
  if (study) return "scaling";
  if (runs.size() == 1) return escaped(runs[0].name);
  return counted(runs.size(), "run");
}

}  // namespace

std::vector<std::string> verdict_lines(const ReportedRun& run) {
  const auto& summary = run.summary;
  const auto state = summary.status == "running" ? "running or killed," : summary.status;
  std::vector lines{fmt::format("run    {}: {} on {}, {} at step {}", run.name, summary.model,
                                counted(summary.ranks.size(), "rank"), state, steps_of(run))};
  lines.insert(lines.end(), summary.verdict.lines.begin(), summary.verdict.lines.end());
  if (lines.size() == 1) lines.emplace_back("cause  not judged: the run has left no times");
  return lines;
}

std::string report_page(const Runs& runs, const std::optional<Study>& study) {
  const auto title = page_title(runs, study);
  auto html = page_head + fmt::format("<title>yoke: {0}</title><h1>yoke report: {0}</h1>\n", title);
  if (study) {
    html += fmt::format(R"(<dl class="verdict"><dt>ask for</dt><dd>{}: {}</dd></dl>)"
                        "\n",
                        counted(study->recommended, "GPU"), escaped(study->reason));
  } else {
    html += verdict_box(runs[0]);
  }
  if (!runs.empty()) html += comparison(runs);
  html +=
      R"(<div class="charts">)" +
      curve_chart(runs, "Training loss", &Curves::loss, Style::line, Scale::log_if_wide) +
      curve_chart(runs, "Validation accuracy, %", &Curves::accuracy, Style::dots, Scale::fitted) +
      validation_charts(runs) +
      curve_chart(runs, "Learning rate", &Curves::learning_rate, Style::line, Scale::from_zero) +
      curve_chart(runs, unit_of(runs) + " a second", &Curves::throughput, Style::line,
                  Scale::from_zero) +
      scaling_chart(runs, study) + "</div>\n";
  for (const auto& run : runs) {
    if (runs.size() > 1 || study) html += "<h2>" + escaped(run.name) + "</h2>" + verdict_box(run);
    html += confusion_chart(run.summary) + time_chart(run.summary) + placement_charts(run.summary);
  }
  return html + "</html>\n";
}

}  // namespace yoke::tools
