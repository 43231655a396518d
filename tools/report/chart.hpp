#pragma once

// These functions draw charts as SVG. A chart runs no script, and its size does not grow with the
// run's length.

#include "tools/run_record.hpp"

namespace yoke::tools {

/// Escapes text for an HTML element or attribute.
std::string escaped(std::string_view text);

/// Formats a number as in "0.04", "12.5k" or "3M".
std::string short_number(double value);

/// Returns the colour of the run or GPU with this index.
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

/// Returns a figure, or "" if there are no points. A long curve is downsampled by averaging.
std::string line_chart(Chart chart);

/// Draws a stacked column for each rank that shows where its time went.
std::string time_chart(const RunSummary& run);

/// Draws the last validation's confusion matrix as a table, or returns "" if the run has none.
std::string confusion_chart(const RunSummary& run);

/// Draws each kind of node, with the CPUs in the colour of their rank.
std::string placement_charts(const RunSummary& run);

}  // namespace yoke::tools
