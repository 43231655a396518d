#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tools/report/chart.hpp"

namespace yoke::tools {
namespace {

constexpr double width = 480, height = 250, left = 52, right = 18, top = 10, bottom = 40;
constexpr std::size_t most_points = 300;

Curve thinned(const Curve& curve) {
  const auto each = (curve.size() + most_points - 1) / most_points;
  Curve means;
  for (std::size_t first = 0; first < curve.size(); first += each) {
    const auto end = std::min(curve.size(), first + each);
    auto& mean = means.emplace_back();
    for (auto i = first; i < end; ++i) {
      mean.x += curve[i].x / static_cast<double>(end - first);
      mean.y += curve[i].y / static_cast<double>(end - first);
    }
  }
  return means;
}

/// From one round number to another.
struct Axis {
  Axis(double least, double most, bool logarithmic) : log(logarithmic) {
    least = scaled(least);
    most = scaled(most);
    const double span = most - least > 1e-9 * std::abs(most) ? most - least : std::max(std::abs(most), 1e-30);
    step = std::pow(10, std::floor(std::log10(span / 6)));
    const double factor = span / step > 30 ? 10 : span / step > 12 ? 5 : span / step > 6 ? 2 : 1;
    step = log ? std::max(1.0, step * factor) : step * factor;
    low = std::floor(least / step + 1e-9) * step;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / step - 1e-9)));
  }

  [[nodiscard]] double scaled(double value) const { return log ? std::log10(value) : value; }
  [[nodiscard]] double share(double value) const { return (scaled(value) - low) / (ticks * step); }
  [[nodiscard]] double tick(int index) const { return log ? std::pow(10, low + index * step) : low + index * step; }

  bool log;
  double low = 0, step = 1;
  int ticks = 1;
};

struct Plot {
  Axis across, up;

  [[nodiscard]] double x(double value) const { return left + across.share(value) * (width - left - right); }
  [[nodiscard]] double y(double value) const { return height - bottom - up.share(value) * (height - top - bottom); }

  [[nodiscard]] std::string grid(const std::string& label) const {
    auto svg =
        fmt::format(R"(<text x="{}" y="{}" class="mid">{}</text>)", (left + width) / 2, height - 5, escaped(label));
    for (int i = 0; i <= up.ticks; ++i) {
      svg += fmt::format(
          R"(<path d="M{0} {1:.1f}H{2}" class="grid"/><text x="{3}" y="{1:.1f}" dy="4" class="end">{4}</text>)", left,
          y(up.tick(i)), width - right, left - 6, short_number(up.tick(i)));
    }
    for (int i = 0; i <= across.ticks; ++i) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" class="mid">{}</text>)", x(across.tick(i)), height - bottom + 16,
                         short_number(across.tick(i)));
    }
    return svg;
  }

  [[nodiscard]] std::string draw(const Series& series) const {
    using enum Series::Style;
    std::string path;
    std::string marks;
    for (const auto& point : series.points) {
      path += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
      if (series.style == dashed || series.points.size() > (series.style == line ? 1 : 40)) continue;
      marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"><title>{}: {}</title></circle>)",
                           x(point.x), y(point.y), series.style == hollow ? "white" : series.colour,
                           short_number(point.x), short_number(point.y));
    }
    return fmt::format(R"(<g stroke="{}"><title>{}</title><polyline points="{}"{}/>{}</g>)", series.colour,
                       escaped(series.name), path,
                       series.style == dashed || series.style == hollow ? R"( stroke-dasharray="5 4")" : "", marks);
  }
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool plain = std::string_view("&<>\"'").find(letter) == std::string_view::npos;
    html += plain ? std::string(1, letter) : fmt::format("&#{};", static_cast<int>(letter));
  }
  return html;
}

std::string short_number(double value) {
  for (const auto& [size, letter] : {std::pair{1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (value >= size && value < 1000 * size) return fmt::format("{:.4g}{}", value / size, letter);
  }
  return fmt::format("{:.4g}", value);
}

// Okabe and Ito's, which colour-blind readers can tell apart.
std::string colour(std::size_t index) {
  constexpr std::array colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c00", "#444444"};
  return colours.at(index % colours.size());
}

std::string line_chart(Chart chart) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Point least{0, infinity};
  Point most{0, -infinity};
  for (auto& series : chart.series) {
    for (const auto& point : series.points = thinned(series.points)) {
      least.y = std::min(least.y, point.y);
      most = {std::max(most.x, point.x), std::max(most.y, point.y)};
    }
  }
  if (!std::isfinite(most.y - least.y)) return "";
  const bool log = chart.scale == Chart::Scale::log_if_wide && least.y > 0 && most.y > 100 * least.y;
  const Plot plot{{0, most.x, false}, {chart.scale == Chart::Scale::from_zero ? 0 : least.y, most.y, log}};
  auto svg = plot.grid(chart.x_label);
  std::string legend;
  for (const auto& series : chart.series) {
    svg += plot.draw(series);
    if (chart.legend && !series.points.empty()) {
      legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", series.colour, escaped(series.name));
    }
  }
  return fmt::format(R"(<figure><figcaption>{}{}</figcaption><svg viewBox="0 0 {} {}" role="img">{}</svg></figure>)"
                     "\n",
                     escaped(chart.title), legend, width, height, svg);
}

}  // namespace yoke::tools
