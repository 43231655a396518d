#include "tools/scale/table.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/text.hpp"
#include "tools/scale/cells.hpp"

namespace yoke::tools {
namespace {

using CsvRows = std::vector<CsvRow>;

std::string with_plain_spaces(std::string text) {
  for (const char* space : {"\xC2\xA0", "\xE2\x80\xAF"}) boost::replace_all(text, space, " ");
  // This byte is the no-break space of Windows' code pages. In UTF-8, it never follows ASCII.
  unsigned char previous = 0;
  for (char& letter : text) {
    if (letter == '\xA0' && previous < 0x80) letter = ' ';
    previous = static_cast<unsigned char>(letter);
  }
  return text;
}

CsvRows trimmed_rows(const std::string& text, char separator) {
  auto rows = parse_csv(text, separator);
  for (auto& row : rows) {
    for (auto& cell : row.cells) cell = trim(cell);
    if (separator == ' ') std::erase(row.cells, "");
  }
  std::erase_if(rows, [](const CsvRow& row) { return join(row.cells, "").empty(); });
  return rows;
}

bool is_comment(const CsvRow& row) { return row.cells[0].starts_with("# "); }

/// Returns the cells of a row that could be the name of the column of `quantity`.
std::vector<std::size_t> cells_naming(const CsvRow& row, Quantity quantity,
                                      const ColumnChoice& choice) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < row.cells.size(); ++i) {
    const auto& name = row.cells[i];
    if (name.empty() || hours_in(name)) continue;
    if (is_chosen(row, i, choice.of(quantity)) || name_fit(name, quantity) != NameFit::none) {
      found.push_back(i);
    }
  }
  return found;
}

bool looks_like_a_header(const CsvRow& row, const ColumnChoice& choice) {
  const auto named = cells_naming(row, Quantity::gpus, choice);
  if (named.empty()) return false;
  return std::ranges::any_of(std::array{Quantity::hours, Quantity::throughput}, [&](auto quantity) {
    const auto values = cells_naming(row, quantity, choice);
    // One cell such as "GPU hours" is a title.
    return !values.empty() && (values.size() > 1 || values != named);
  });
}

struct Headers {
  /// These have a number of GPUs right below them, which a title or a row with remarks does not.
  std::vector<std::size_t> certain;
  std::optional<std::size_t> last;  ///< This is the last row that looks like a header.
};

Headers find_headers(const CsvRows& rows, const ColumnChoice& choice) {
  Headers headers;
  const CsvRow* below = nullptr;
  for (std::size_t i = rows.size(); i-- > 0;) {
    if (below != nullptr && looks_like_a_header(rows[i], choice)) {
      if (!headers.last) headers.last = i;
      const auto has_count = [&](std::size_t column) {
        return decimal(below->cell(column)).has_value();
      };
      if (std::ranges::any_of(cells_naming(rows[i], Quantity::gpus, choice), has_count)) {
        headers.certain.insert(headers.certain.begin(), i);
        below = nullptr;
        continue;
      }
    }
    if (!is_comment(rows[i])) below = &rows[i];
  }
  return headers;
}

Table table_below(const CsvRows& rows, std::size_t header, const std::string& file) {
  Table table{file, rows[header], {}};
  std::remove_copy_if(rows.begin() + static_cast<std::ptrdiff_t>(header) + 1, rows.end(),
                      std::back_inserter(table.rows), is_comment);
  return table;
}

}  // namespace

bool is_chosen(const CsvRow& header, std::size_t column, const std::string& chosen) {
  if (chosen.empty()) return false;
  if (const auto number = to_count(chosen)) return column + 1 == static_cast<std::size_t>(*number);
  return lower_case(header.cell(column)) == lower_case(trim(chosen));
}

std::string Table::describe(std::size_t column) const {
  if (header.cells.empty()) return fmt::format("column {}", column + 1);
  return fmt::format("'{}' (column {})", join(words(header.cell(column)), " "), column + 1);
}

Table find_table(std::string bytes, const std::string& file, const ColumnChoice& choice) {
  const auto text = with_plain_spaces(decode_text(std::move(bytes), file));
  const std::size_t counts = choice.gpus == "2" ? 1 : 0;
  const auto is_pair = [&](const CsvRow& row) {
    return row.cells.size() == 2 && to_count(row.cells[counts]);
  };
  // A header with no number below it is kept only so that the error can name the faulty row.
  std::optional<Table> faulty;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const auto rows = trimmed_rows(text, separator);
    const auto [certain, last] = find_headers(rows, choice);
    if (certain.size() > 1) {
      throw std::invalid_argument(fmt::format(
          "{} has more than one table, with headers on lines {} and {}; keep one header in a file",
          file, rows[certain[0]].line, rows[certain[1]].line));
    }
    if (!certain.empty()) return table_below(rows, certain[0], file);
    if (!rows.empty() && std::ranges::all_of(rows, is_pair)) return {file, {}, rows};
    if (last && !faulty) faulty = table_below(rows, *last, file);
  }
  if (faulty) return *faulty;
  auto values = choice.hours + choice.throughput;
  if (values.empty()) values = "hours (or images/s)";
  throw std::invalid_argument(fmt::format(
      "{} has no header with the columns {} and {}, and rows below it. Choose other columns with "
      "--gpus-column, and --hours-column or --throughput-column",
      file, choice.gpus.empty() ? "gpus" : choice.gpus, values));
}

}  // namespace yoke::tools
