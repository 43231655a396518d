#pragma once

// Pictures as SVG. They run no script, and their size does not grow with the run's length.

#include "tools/run_record.hpp"

namespace yoke::tools {

/// Text as HTML shows it, in an attribute too.
std::string escaped(std::string_view text);

/// As in "0.04", "12.5k" or "3M".
std::string short_number(double value);

/// For the n-th run or GPU.
std::string colour(std::size_t index);

struct Series {
  enum class Style { line, dots, dashed, hollow };

  std::string name;
  Curve points;
  std::string colour;
  Style style = Style::line;
};

struct Chart {
  enum class Scale { from_zero, fitted, log_if_wide };

  std::string title, x_label;
  std::vector<Series> series;
  Scale scale = Scale::from_zero;
  bool legend = false;
};

/// A figure, or nothing if there are no points. Long curves are drawn as means.
std::string line_chart(Chart chart);

/// A column for each rank, with where its time went.
std::string time_chart(const RunSummary& run);

/// A picture for each kind of node, with the CPUs in the colour of their rank.
std::string placement_charts(const RunSummary& run);

}  // namespace yoke::tools
