#include "tools/scale/spreadsheet.hpp"

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

#include "topology/process.hpp"
#include "topology/text.hpp"

namespace yoke::tools {
namespace {

constexpr int most_gpus = 1'000'000;

struct Row {
  int line = 0;
  Words cells;

  [[nodiscard]] std::string cell(std::size_t column) const { return column < cells.size() ? cells[column] : ""; }
};

/// Only ASCII matters here, so of UTF-16 the low bytes are enough.
std::string plain_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    const std::size_t low = bytes[0] == '\xFF' ? 0 : 1;
    std::string narrow;
    for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) narrow += bytes[at + 1 - low] == 0 ? bytes[at + low] : '?';
    bytes = narrow;
  }
  boost::erase_all(bytes, "\xEF\xBB\xBF");
  for (const char* space : {"\xC2\xA0", "\xE2\x80\xAF", "\xA0"}) boost::replace_all(bytes, space, " ");
  for (const char* ending : {"\r\r\n", "\r\n", "\r"}) boost::replace_all(bytes, ending, "\n");
  boost::erase_all(bytes, "\x1A");
  return bytes;
}

/// The rows that are not empty.
std::vector<Row> rows_of(const std::string& text, char separator) {
  std::vector<Row> rows{{1, {""}}};
  int line = 1;
  bool quoted = false;
  char previous = 0;
  for (const char letter : text) {
    auto& cells = rows.back().cells;
    line += letter == '\n' ? 1 : 0;
    if (letter == '"' && (quoted || previous == '"' || trim(cells.back()).empty())) {
      quoted = !quoted;
    } else if (letter == '\n' && !quoted) {
      rows.push_back({line, {""}});
    } else if (letter == separator && !quoted) {
      if (separator != ' ' || !cells.back().empty()) cells.emplace_back();
    } else {
      cells.back() += letter;
    }
    previous = letter;
  }
  for (auto& row : rows) {
    for (auto& cell : row.cells) cell = lower_case(trim(cell));
  }
  std::erase_if(rows, [](const Row& row) { return join(row.cells, "").empty(); });
  return rows;
}

struct Table {
  std::size_t gpus = 0, hours = 1;
  std::size_t width = 2;
  std::vector<Row> rows{};
};

/// The columns, if this row is the header.
std::optional<Table> columns_in(const Row& row) {
  std::vector<std::size_t> gpus;
  std::vector<std::size_t> hours;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const auto& name = row.cells[i];
    const bool counts = name.find("gpu") != std::string::npos;
    const bool times = name.find("hour") != std::string::npos || name.ends_with("(h)") || name == "h" || name == "hrs";
    if (counts == times) continue;  // GPU-hours are neither
    auto& found = counts ? gpus : hours;
    found.insert(name == "gpus" || name == "hours" ? found.begin() : found.end(), i);
  }
  if (gpus.empty() || hours.empty()) return std::nullopt;
  return Table{gpus[0], hours[0], row.cells.size()};
}

std::optional<Table> find_table(const std::string& text) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const auto rows = rows_of(text, separator);
    // The last that looks like one, as a title may do so too.
    for (auto header = rows.end(); header != rows.begin();) {
      auto table = columns_in(*--header);
      if (!table || header + 1 == rows.end()) continue;
      table->rows.assign(header + 1, rows.end());
      return table;
    }
    const auto is_pair = [](const Row& row) { return row.cells.size() == 2 && to_count(row.cells[0]); };
    if (!rows.empty() && std::ranges::all_of(rows, is_pair)) return Table{.rows = rows};
  }
  return std::nullopt;
}

/// With a point or a comma before the fraction.
std::optional<double> decimal(std::string text) {
  std::ranges::replace(text, ',', '.');
  if (text.starts_with('+') || text.starts_with('\'')) text.erase(0, 1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && value >= 0 ? std::optional(value) : std::nullopt;
}

/// A number of hours, or H:MM[:SS], or sacct's D-HH:MM:SS.
std::optional<double> hours_in(std::string text) {
  for (const char* unit : {"hours", "hour", "hrs", "h"}) {
    if (text.ends_with(unit)) text = trim(text.substr(0, text.size() - std::string_view(unit).size()));
  }
  if (text.find(':') == std::string::npos) return decimal(text);
  double hours = 0;
  double unit = 1;
  if (const auto dash = text.find('-'); dash != std::string::npos) {
    hours = 24 * decimal(text.substr(0, dash)).value_or(NAN);
    text.erase(0, dash + 1);
  }
  for (const auto& part : split(text, ':')) hours += decimal(part).value_or(NAN) * std::exchange(unit, unit / 60);
  return hours;
}

/// 1,234 could be either; so could 1.234, among numbers with decimal commas.
bool may_have_thousands(const std::string& text, bool decimal_commas) {
  const auto mark = text.find_first_of(decimal_commas ? "." : ",");
  return mark != std::string::npos && text.size() == mark + 4 && mark <= 3 && !text.starts_with('0');
}

}  // namespace

std::vector<Measurement> parse_measurements(std::string bytes, const std::string& file) {
  if (bytes.starts_with("PK") || bytes.starts_with("\xD0\xCF")) {
    throw std::invalid_argument(file + " is a workbook; save it as CSV");
  }
  const auto table = find_table(plain_text(std::move(bytes)));
  if (!table) throw std::invalid_argument(file + " has no header with the columns gpus and hours, and rows below it");
  const bool decimal_commas = std::ranges::any_of(table->rows, [&](const Row& row) {
    return row.cell(table->hours).find(',') != std::string::npos && !may_have_thousands(row.cell(table->hours), false);
  });
  std::map<int, std::vector<double>> by_count;
  for (const auto& row : table->rows) {
    const auto refuse = [&](const std::string& why) {
      return std::invalid_argument(fmt::format("{}, line {}: {}", file, row.line, why));
    };
    if (row.cells[0].starts_with("# ")) continue;
    const auto count = row.cell(table->gpus);
    const auto time = row.cell(table->hours);
    const double gpus = decimal(count).value_or(0);
    const double hours = hours_in(time).value_or(0);
    if (!(gpus >= 1 && gpus <= most_gpus) || gpus != std::floor(gpus) || may_have_thousands(count, false)) {
      throw refuse(fmt::format("gpus is '{:.40}', not a whole number from 1 to {}", count, most_gpus));
    }
    if (!(hours > 1e-9 && hours < 1e9)) throw refuse(fmt::format("hours is '{:.40}', not a time such as 13.5", time));
    if (may_have_thousands(time, decimal_commas)) {
      throw refuse(fmt::format("hours is '{}', which could be a fraction or thousands; write it as 1234 or 1.2", time));
    }
    if (!row.cell(table->width).empty()) {
      throw refuse("it has more cells than the header; write a fraction with a point, as in 13.5");
    }
    by_count[static_cast<int>(gpus)].push_back(hours);
  }
  if (by_count.size() < 2) throw std::invalid_argument(file + " needs the hours on at least two numbers of GPUs");
  std::vector<Measurement> measured;
  for (const auto& [gpus, hours] : by_count) {
    measured.push_back({gpus, std::reduce(hours.begin(), hours.end()) / static_cast<double>(hours.size())});
  }
  return measured;
}

}  // namespace yoke::tools
