#include "tools/scale/spreadsheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "base/text.hpp"
#include "tools/scale/cells.hpp"
#include "tools/scale/columns.hpp"

namespace yoke::tools {
namespace {

constexpr int largest_gpu_count = 1'000'000;

/// Repeats of one run differ by less than this factor.
constexpr double widest_spread = 1.25;

struct Reading {
  int line = 0;
  int gpus = 0;
  double value = 0;
};

/// Returns the marks that have two readings in the column of values. That is the comma of 1,234,
/// unless other cells have decimal commas, which make it the point of 1.234.
std::string doubtful_marks(const Table& table, const Columns& columns) {
  std::string marks = ",";
  for (const auto& row : table.rows) {
    const auto text = without_thousands_marks(row.cell(columns.values));
    if (text.find(',') != std::string::npos && !may_mark_thousands(text, ',')) return ".";
    // After a throughput of 950, one of 1.850 is hardly a fraction.
    if (columns.quantity == Quantity::throughput && to_count(text) >= 100) marks = ",.";
  }
  return marks;
}

Reading read_row(const Table& table, const CsvRow& row, const Columns& columns,
                 const std::string& doubtful) {
  const auto refuse = [&](const std::string& why) {
    return std::invalid_argument(fmt::format("{}, line {}: {}", table.file, row.line, why));
  };
  const auto count = lower_case(row.cell(columns.gpus));
  const double gpus = decimal(count).value_or(0);
  if (!(gpus >= 1 && gpus <= largest_gpu_count) || gpus != std::floor(gpus) ||
      may_mark_thousands(count, ',')) {
    throw refuse(fmt::format("gpus is '{}', not a whole number from 1 to {}, in {}",
                             count.substr(0, 40), largest_gpu_count, table.describe(columns.gpus)));
  }
  const bool of_hours = columns.quantity == Quantity::hours;
  const auto text = without_thousands_marks(lower_case(row.cell(columns.values)));
  const auto said = fmt::format("{} is '{}'", of_hours ? "hours" : "images/s", text.substr(0, 40));
  const double value = (of_hours ? hours_in(text) : throughput_in(text)).value_or(0);
  if (!(value > 1e-9 && value < 1e9)) {
    throw refuse(fmt::format("{}, not a {} such as 13.5, in {}", said, of_hours ? "time" : "number",
                             table.describe(columns.values)));
  }
  if (std::ranges::any_of(doubtful, [&](char mark) { return may_mark_thousands(text, mark); })) {
    throw refuse(said + ", which could be a fraction or thousands; write it as 1234 or 1.2");
  }
  if (!row.cell(std::max<std::size_t>(table.header.cells.size(), 2)).empty()) {
    throw refuse("it has more cells than the header; write a fraction with a point, as in 13.5");
  }
  return {row.line, static_cast<int>(gpus), value};
}

/// Returns whether the last row adds up the others. A throughput may do so by scaling perfectly,
/// so there the row must also be labelled.
bool ends_in_totals(const Table& table, const std::vector<Reading>& readings, Quantity quantity) {
  if (readings.size() < 3) return false;
  double gpus = 0;
  double values = 0;
  for (std::size_t i = 0; i + 1 < readings.size(); ++i) {
    gpus += readings[i].gpus;
    values += readings[i].value;
  }
  if (gpus != readings.back().gpus) return false;
  if (quantity == Quantity::hours) return std::abs(values / readings.back().value - 1) < 0.01;
  return std::ranges::any_of(table.rows.back().cells, names_a_total);
}

/// Adds the mean of the rows for one number of GPUs, with a warning if they lie far apart.
void add_mean(Spreadsheet& sheet, const std::vector<Reading>& repeats) {
  double sum = 0;
  for (const auto& reading : repeats) sum += reading.value;
  const double mean = sum / static_cast<double>(repeats.size());
  const auto [least, most] = std::ranges::minmax(repeats, {}, &Reading::value);
  sheet.measured.push_back(
      {least.gpus, sheet.of_throughput ? images_of_a_nominal_run / mean / 3600 : mean});
  if (most.value > widest_spread * least.value) {
    sheet.notes.push_back(fmt::format(
        "warning: lines {} and {} give {:g} and {:g} for {}, and were averaged; if they are "
        "different jobs, give each job a file",
        least.line, most.line, least.value, most.value, counted(least.gpus, "GPU")));
  }
}

std::string column_name(const Table& table, std::size_t column) {
  return table.header.cells.empty() ? std::to_string(column + 1) : table.header.cell(column);
}

}  // namespace

Spreadsheet parse_spreadsheet(std::string bytes, const std::string& file,
                              const ColumnChoice& choice) {
  const auto table = find_table(std::move(bytes), file, choice);
  const auto columns = choose_columns(table, choice);
  const auto doubtful = doubtful_marks(table, columns);
  std::vector<Reading> readings;
  for (const auto& row : table.rows) readings.push_back(read_row(table, row, columns, doubtful));
  const bool has_totals = ends_in_totals(table, readings, columns.quantity);
  if (has_totals) readings.pop_back();

  std::map<int, std::vector<Reading>> by_count;
  for (const auto& reading : readings) by_count[reading.gpus].push_back(reading);
  if (by_count.size() < 2) {
    throw std::invalid_argument(
        fmt::format("{} needs measurements on at least two numbers of GPUs, and {} has only one",
                    file, table.describe(columns.gpus)));
  }

  Spreadsheet sheet{.file = file,
                    .gpus_column = column_name(table, columns.gpus),
                    .values_column = column_name(table, columns.values),
                    .of_throughput = columns.quantity == Quantity::throughput,
                    .rows = readings.size()};
  sheet.notes.push_back(fmt::format(
      "read {} rows of {}, on lines {} to {}: GPUs from {}, {} from {}", sheet.rows, file,
      readings.front().line, readings.back().line, table.describe(columns.gpus),
      sheet.of_throughput ? "images a second" : "hours", table.describe(columns.values)));
  for (const auto column : columns.passed_over) {
    sheet.notes.push_back(fmt::format("left out {}; to choose columns, see yoke scale --help",
                                      table.describe(column)));
  }
  if (has_totals) {
    sheet.notes.push_back(
        fmt::format("left out line {}, which adds up the rows above it", table.rows.back().line));
  }
  for (const auto& [gpus, repeats] : by_count) add_mean(sheet, repeats);
  return sheet;
}

}  // namespace yoke::tools
