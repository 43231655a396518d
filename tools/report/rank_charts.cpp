#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "tools/report/chart.hpp"
#include "topology/indexes.hpp"

namespace yoke::tools {
namespace {

constexpr double figure_width = 1000;

struct TimeCategory {
  const char *name, *colour;
  double TimeSplit::* seconds;
};

constexpr std::array time_categories{
    TimeCategory{"computing", "#0072b2", &TimeSplit::compute},
    TimeCategory{"waiting for data", "#e69f00", &TimeSplit::data},
    TimeCategory{"communicating", "#009e73", &TimeSplit::communication},
    TimeCategory{"waiting for slower ranks", "#c8c8c8", &TimeSplit::waiting},
    TimeCategory{"saving", "#cc79a7", &TimeSplit::saving}};

bool is_straggler(const RunSummary& run, int rank) {
  return std::ranges::count(run.stragglers, rank) > 0;
}

/// Groups nodes whose ranks have the same GPUs and CPUs. A node with a straggler is never grouped.
struct NodeKind {
  std::vector<std::string> hosts;
  std::vector<int> ranks;  ///< These are the ranks of the first host.
};

std::vector<NodeKind> node_kinds(const RunSummary& run) {
  std::map<std::string, std::vector<int>> nodes;
  for (int rank = 0; rank < std::ssize(run.ranks); ++rank) {
    nodes[run.ranks[rank].member.host].push_back(rank);
  }
  std::map<std::string, NodeKind> by_layout;
  for (int first = 0; first < std::ssize(run.ranks); ++first) {
    const auto& host = run.ranks[first].member.host;
    if (nodes[host].front() != first) continue;
    std::string layout;
    for (const int rank : nodes[host]) {
      const auto& member = run.ranks[rank].member;
      layout += join(
          {member.gpu, topology::format_indexes(member.cpus),
           topology::format_indexes(member.spare_cpus), is_straggler(run, rank) ? host : "", ""},
          " ");
    }
    by_layout.try_emplace(layout, NodeKind{{}, nodes[host]}).first->second.hosts.push_back(host);
  }
  std::vector<NodeKind> kinds;
  for (auto& [layout, kind] : by_layout) kinds.push_back(std::move(kind));
  std::ranges::sort(kinds, {}, [&](const NodeKind& kind) {
    return std::pair(
        std::ranges::none_of(kind.ranks, [&](int rank) { return is_straggler(run, rank); }),
        kind.ranks[0]);
  });
  return kinds;
}

/// Labels the row of a local rank. If the row stands for several hosts, it shows the local rank.
std::string row_label(const RunSummary& run, const NodeKind& kind, std::size_t local_rank) {
  const int rank = kind.ranks[local_rank];
  auto text = fmt::format("rank {}", rank);
  if (kind.hosts.size() > 1) text = fmt::format("local rank {}", local_rank);
  if (is_straggler(run, rank)) text += " (slow)";
  const auto& gpu = run.ranks[rank].member.gpu;
  if (gpu.empty()) return text + ", no GPU";
  return text + ", GPU " + escaped(gpu);
}

/// Draws a row for each rank, with a bar over each range of its CPUs.
std::string node_chart(const RunSummary& run, const NodeKind& kind) {
  constexpr double label = 250, row = 18;
  int cpus = 1;
  for (const int rank : kind.ranks) {
    for (const auto* list : {&run.ranks[rank].member.cpus, &run.ranks[rank].member.spare_cpus}) {
      for (const int cpu : *list) cpus = std::max(cpus, cpu + 1);
    }
  }
  const double cell = std::min(40.0, (figure_width - label) / cpus);
  std::string svg;
  double y = 0;
  for (std::size_t i = 0; i < kind.ranks.size(); ++i, y += row) {
    const int rank = kind.ranks[i];
    const auto& member = run.ranks[rank].member;
    const char* style = is_straggler(run, rank) ? R"( class="slow")" : "";
    svg += fmt::format(R"(<text y="{}"{}>{}</text>)", y + 12, style, row_label(run, kind, i));
    svg += fmt::format(R"(<rect x="{}" y="{}" width="{:.1f}" height="14" fill="#eee"/>)", label, y,
                       cell * cpus);
    for (const auto& [list, spare] : {std::pair{&member.cpus, false}, {&member.spare_cpus, true}}) {
      for (const auto& range : split(topology::format_indexes(*list), ',')) {
        const auto ends = split(range, '-');
        const int first = to_count(ends.front()).value_or(0);
        svg += fmt::format(
            R"(<rect x="{:.1f}" y="{}" width="{:.1f}" height="14" fill="{}" opacity="{}">)"
            R"(<title>{}CPUs {}</title></rect>)",
            label + first * cell, y, (to_count(ends.back()).value_or(0) + 1 - first) * cell,
            colour(i), spare ? 0.3 : 1, spare ? "spare " : "", range);
      }
    }
  }
  svg += fmt::format(
      R"(<text x="{0}" y="{1}">CPU 0</text><text x="{2:.1f}" y="{1}" class="end">{3}</text>)",
      label, y + 12, label + cell * cpus, cpus > 1 ? std::to_string(cpus - 1) : "");
  auto hosts = kind.hosts;
  if (hosts.size() > 6) {
    hosts = {hosts[0], hosts[1], hosts[2], fmt::format("and {} more", hosts.size() - 3)};
  }
  return fmt::format(R"(<figure class="wide"><figcaption title="{}">{}</figcaption>)"
                     R"(<svg viewBox="0 0 {} {}" role="img">{}</svg></figure>)"
                     "\n",
                     escaped(join(kind.hosts, ", ")), escaped(join(hosts, ", ")), figure_width,
                     y + 16, svg);
}

}  // namespace

std::string time_chart(const RunSummary& run) {
  if (!run.ranks.front().time) return "";
  constexpr double left = 44, top = 14, height = 130;
  const auto count = static_cast<int>(run.ranks.size());
  const double column = std::min(90.0, (figure_width - left - 14) / count);
  int every = 1;
  while (every * column < 36) every *= 2;
  std::string svg;
  for (const int percent : {0, 50, 100}) {
    svg += fmt::format(R"(<text x="{}" y="{}" dy="4" class="end">{}%</text>)", left - 6,
                       top + height - height * percent / 100, percent);
  }
  for (int rank = 0; rank < count; ++rank) {
    const auto time = run.ranks[rank].time.value_or(TimeSplit{});
    const double x = left + rank * column;
    auto title = fmt::format("rank {} on {}", rank, run.ranks[rank].member.host);
    std::string bars;
    double y = top + height;
    for (const auto& [name, fill, seconds] : time_categories) {
      const double share = time.*seconds / std::max(time.total(), 1e-9);
      title += fmt::format("\n{:.0f}% {}", 100 * share, name);
      y -= share * height;
      const double bar_width = column < 6 ? column : 0.85 * column;
      bars +=
          fmt::format(R"(<rect x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" fill="{}"/>)",
                      x, y, bar_width, share * height, fill);
    }
    svg += fmt::format(R"(<g shape-rendering="crispEdges"><title>{}</title>{}</g>)", escaped(title),
                       bars);
    const double middle = x + 0.425 * column;
    if (rank % every == 0) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" class="mid">{}</text>)", middle,
                         top + height + 15, rank);
    }
    if (is_straggler(run, rank)) {
      svg += fmt::format(R"(<path d="M{:.1f} {}l-5 -9h10z" class="slow"/>)", middle, top - 2);
    }
  }
  std::string legend;
  for (const auto& category : time_categories) {
    legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", category.colour,
                          category.name);
  }
  if (!run.stragglers.empty()) legend += R"(<span class="slow">&#9660; straggler</span>)";
  return fmt::format(R"(<figure class="wide"><figcaption>Time of each rank{}</figcaption>)"
                     R"(<svg viewBox="0 0 {} {}" role="img">{}</svg></figure>)"
                     "\n",
                     legend, figure_width, top + height + 20, svg);
}

std::string placement_charts(const RunSummary& run) {
  constexpr std::size_t shown = 4;
  const auto kinds = node_kinds(run);
  std::string html = "<h3>Placement <small>each rank's CPUs, with spare ones pale</small></h3>\n";
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (i == shown) {
      html +=
          fmt::format("<details><summary>{} more kinds of node</summary>", kinds.size() - shown);
    }
    html += node_chart(run, kinds[i]);
  }
  if (kinds.size() > shown) html += "</details>";
  return html;
}

}  // namespace yoke::tools
