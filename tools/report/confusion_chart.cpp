#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "tools/report/chart.hpp"

namespace yoke::tools {
namespace {

constexpr std::size_t most_classes_shown = 20;

double accuracy_of(const ClassScore& score) {
  return static_cast<double>(score.correct) / static_cast<double>(score.total);
}

/// Returns all classes, or else those with the lowest accuracy, in their own order.
std::vector<std::size_t> classes_to_show(const std::vector<ClassScore>& scores) {
  std::vector<std::size_t> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(
      classes, {}, [&](auto i) { return scores[i].total > 0 ? accuracy_of(scores[i]) : 2; });
  classes.resize(std::min(classes.size(), most_classes_shown));
  std::ranges::sort(classes);
  return classes;
}

std::string confusion_cell(std::int64_t count, std::int64_t total, bool right) {
  if (count <= 0) return "<td>";
  const double share = static_cast<double>(count) / static_cast<double>(std::max(total, count));
  return fmt::format(R"td(<td style="background:rgb({} / {:.2f})">{})td",
                     right ? "0 158 115" : "213 94 0", 0.08 + 0.62 * share, count);
}

}  // namespace

std::string confusion_chart(const RunSummary& run) {
  if (run.per_class.empty()) return {};
  const auto shown = classes_to_show(run.per_class);
  const bool has_others = shown.size() < run.per_class.size();
  auto html = fmt::format(
      "<h3>Confusion matrix <small>of the last validation{}. A row is a true class, and a column "
      R"(the answer</small></h3><div class="wide"><table class="confusion"><tr><th>)",
      has_others
          ? fmt::format(", for the {} worst of {} classes", shown.size(), run.per_class.size())
          : "");
  for (const auto column : shown) {
    html += fmt::format(R"(<th title="{}">{})", escaped(run.per_class[column].name), column);
  }
  html += has_others ? "<th>other<th>Accuracy" : "<th>Accuracy";
  for (const auto row : shown) {
    const auto& score = run.per_class[row];
    html += fmt::format("<tr><th>{} <small>{}</small>", escaped(score.name), row);
    auto rest = score.total;
    for (const auto column : shown) {
      const auto mistake = run.mistakes.find({row, column});
      auto count = mistake == run.mistakes.end() ? 0 : mistake->second;
      if (row == column) count = score.correct;
      html += confusion_cell(count, score.total, row == column);
      rest -= count;
    }
    if (has_others) html += confusion_cell(rest, score.total, false);
    html += score.total > 0 ? fmt::format("<td>{:.1f}%", 100 * accuracy_of(score)) : "<td>";
  }
  return html + "</table></div>\n";
}

}  // namespace yoke::tools
