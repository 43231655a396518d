#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tools/report/chart.hpp"

namespace yoke::tools {
namespace {

constexpr double plot_width = 480, plot_height = 250;
constexpr double margin_left = 52, margin_right = 18, margin_top = 10, margin_bottom = 40;
constexpr std::size_t most_points = 300;

Curve downsampled(const Curve& curve) {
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

/// Returns the factor that widens a power-of-ten tick interval, so that an axis has few ticks.
double tick_factor(double intervals) {
  if (intervals > 30) return 10;
  if (intervals > 12) return 5;
  if (intervals > 6) return 2;
  return 1;
}

/// An axis starts and ends at round numbers.
struct Axis {
  Axis(double least, double most, bool logarithmic) : log(logarithmic) {
    least = scaled(least);
    most = scaled(most);
    double span = most - least;
    const bool has_range = span > 1e-9 * std::abs(most);
    if (!has_range) span = std::max(std::abs(most), 1e-30);
    step = std::pow(10, std::floor(std::log10(span / 6)));
    step *= tick_factor(span / step);
    if (log) step = std::max(1.0, step);
    low = std::floor(least / step + 1e-9) * step;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / step - 1e-9)));
  }

  [[nodiscard]] double scaled(double value) const { return log ? std::log10(value) : value; }
  [[nodiscard]] double share(double value) const { return (scaled(value) - low) / (ticks * step); }
  [[nodiscard]] double tick(int index) const {
    return log ? std::pow(10, low + index * step) : low + index * step;
  }

  bool log;
  double low = 0, step = 1;
  int ticks = 1;
};

struct Plot {
  Axis x_axis, y_axis;

  [[nodiscard]] double x(double value) const {
    return margin_left + x_axis.share(value) * (plot_width - margin_left - margin_right);
  }
  [[nodiscard]] double y(double value) const {
    return plot_height - margin_bottom -
           y_axis.share(value) * (plot_height - margin_top - margin_bottom);
  }

  [[nodiscard]] std::string grid(const std::string& label) const {
    auto svg = fmt::format(R"(<text x="{}" y="{}" class="mid">{}</text>)",
                           (margin_left + plot_width) / 2, plot_height - 5, escaped(label));
    for (int i = 0; i <= y_axis.ticks; ++i) {
      svg += fmt::format(R"(<path d="M{0} {1:.1f}H{2}" class="grid"/>)"
                         R"(<text x="{3}" y="{1:.1f}" dy="4" class="end">{4}</text>)",
                         margin_left, y(y_axis.tick(i)), plot_width - margin_right, margin_left - 6,
                         short_number(y_axis.tick(i)));
    }
    for (int i = 0; i <= x_axis.ticks; ++i) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" class="mid">{}</text>)", x(x_axis.tick(i)),
                         plot_height - margin_bottom + 16, short_number(x_axis.tick(i)));
    }
    return svg;
  }

  [[nodiscard]] std::string draw(const Series& series) const {
    using enum Series::Style;
    std::string path;
    std::string marks;
    const std::size_t most_marks = series.style == line ? 1 : 40;
    const bool has_marks = series.style != dashed && series.points.size() <= most_marks;
    for (const auto& point : series.points) {
      path += fmt::format("{:.1f},{:.1f} ", x(point.x), y(point.y));
      if (!has_marks) continue;
      marks += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"><title>{}: {}</title></circle>)",
          x(point.x), y(point.y), series.style == hollow ? "white" : series.colour,
          short_number(point.x), short_number(point.y));
    }
    const bool has_dashes = series.style == dashed || series.style == hollow;
    const char* dashes = has_dashes ? R"( stroke-dasharray="5 4")" : "";
    return fmt::format(R"(<g stroke="{}"><title>{}</title><polyline points="{}"{}/>{}</g>)",
                       series.colour, escaped(series.name), path, dashes, marks);
  }
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    const bool plain = std::string_view("&<>\"'").find(letter) == std::string_view::npos;
    if (plain) {
      html += letter;
    } else {
      html += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return html;
}

std::string short_number(double value) {
  for (const auto& [size, letter] : {std::pair{1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (value >= size && value < 1000 * size) return fmt::format("{:.4g}{}", value / size, letter);
  }
  return fmt::format("{:.4g}", value);
}

// This is the Okabe-Ito palette, whose colours colour-blind readers can tell apart.
std::string colour(std::size_t index) {
  constexpr std::array colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                               "#56b4e9", "#d55e00", "#8c8c00", "#444444"};
  return colours.at(index % colours.size());
}

std::string line_chart(Chart chart) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Point least{0, infinity};
  Point most{0, -infinity};
  for (auto& series : chart.series) {
    series.points = downsampled(series.points);
    for (const auto& point : series.points) {
      least.y = std::min(least.y, point.y);
      most = {std::max(most.x, point.x), std::max(most.y, point.y)};
    }
  }
  if (!std::isfinite(most.y - least.y)) return "";
  const bool log =
      chart.scale == Chart::Scale::log_if_wide && least.y > 0 && most.y > 100 * least.y;
  const Plot plot{{0, most.x, false},
                  {chart.scale == Chart::Scale::from_zero ? 0 : least.y, most.y, log}};
  auto svg = plot.grid(chart.x_label);
  std::string legend;
  for (const auto& series : chart.series) {
    svg += plot.draw(series);
    if (chart.legend && !series.points.empty()) {
      legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", series.colour,
                            escaped(series.name));
    }
  }
  return fmt::format(R"(<figure><figcaption>{}{}</figcaption>)"
                     R"(<svg viewBox="0 0 {} {}" role="img">{}</svg></figure>)"
                     "\n",
                     escaped(chart.title), legend, plot_width, plot_height, svg);
}

}  // namespace yoke::tools
