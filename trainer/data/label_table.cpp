#include "trainer/data/label_table.hpp"

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/text.hpp"
#include "trainer/data/image_tree.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/split_names.hpp"

namespace yoke::trainer {
namespace {

using TableRows = std::vector<CsvRow>;
using ColumnNumbers = std::vector<std::size_t>;

constexpr std::string_view label_titles =
    "label labels labelid labelname class classes classid classname classindex cls category "
    "categoryid target species breed diagnosis y";
constexpr std::string_view split_titles = "split set subset dataset usage partition phase";

bool is_titled(std::string title, std::string_view titles) {
  std::erase_if(title,
                [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; });
  return std::ranges::count(words(titles), lower_case(title)) > 0;
}

TableRows filled_rows(std::string_view text, char separator) {
  auto rows = parse_csv(text, separator);
  for (auto& [line, cells] : rows) {
    for (auto& cell : cells) cell = trim(boost::replace_all_copy(cell, "\xC2\xA0", " "));
    if (separator == ' ') std::erase(cells, "");
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
  }
  std::erase_if(rows,
                [](auto& row) { return row.cells.empty() || row.cells[0].starts_with("# "); });
  return rows;
}

std::size_t widest(const TableRows& rows) {
  std::size_t width = 0;
  for (const auto& row : rows) width = std::max(width, row.cells.size());
  return width;
}

/// A column that names files, in the first rows of a table.
struct FileColumn {
  char separator = 0;
  std::size_t column = 0;
  std::vector<std::string> files{};  ///< There is one for each row, or "".
  /// A column of row numbers or labels may also name files such as 1.jpg, but without the ending.
  std::pair<std::size_t, std::size_t> with_endings_and_all{};
};

FileColumn try_column(const TableRows& rows, char separator, std::size_t column,
                      const FileOfCell& file_of) {
  FileColumn tried{separator, column};
  std::set<std::string> with_endings;
  std::set<std::string> all;
  for (const auto& row : rows) {
    const auto cell = row.cell(column);
    if (all.empty() && row.cells.size() > 1 && is_titled(cell, label_titles)) return {};
    const auto& file = tried.files.emplace_back(cell.empty() ? "" : file_of(cell));
    if (file.empty()) continue;
    all.insert(file);
    if (has_image_ending(cell)) with_endings.insert(file);
  }
  tried.with_endings_and_all = {with_endings.size(), all.size()};
  return tried;
}

/// Moves the header out of the rows, and drops the titles above it.
void take_header(LabelTable& table, const std::vector<std::string>& files) {
  auto& rows = table.rows;
  auto first = std::ranges::find_if_not(files, &std::string::empty) - files.begin();
  const auto width = rows[first].cells.size();
  const auto is_header = [&](const CsvRow& row) {
    return std::ranges::any_of(row.cells, [](auto& cell) { return is_titled(cell, label_titles); });
  };
  // The first rows' files may be missing. A name with a digit is then hardly a column's.
  const auto is_sample = [&](const CsvRow& row) {
    const auto cell = row.cell(table.files);
    const bool has_digit = cell.find_first_of("0123456789") != std::string::npos;
    return !is_header(row) && (has_image_ending(cell) || (has_digit && row.cells.size() == width));
  };
  while (first > 0 && is_sample(rows[first - 1])) --first;
  const auto above = std::span(rows).first(first);
  const auto named = std::find_if(above.rbegin(), above.rend(), [&](const CsvRow& row) {
    return row.cells.size() > 1 && is_header(row);
  });
  if (named != above.rend()) {
    table.header = *named;
    first = above.rend() - named;
  } else if (first > 0 && rows[first - 1].cells.size() >= width) {
    table.header = rows[first - 1];
  }
  rows.erase(rows.begin(), rows.begin() + first);
  std::erase_if(rows, [&](const CsvRow& row) { return row.cells == table.header.cells; });
}

/// Leaves out the empty columns, and the row numbers that pandas and R write under no title.
ColumnNumbers other_columns(const LabelTable& table) {
  const bool has_header = !table.header.cells.empty();
  const auto split = split_column(table);
  ColumnNumbers others;
  const auto width = has_header ? table.header.cells.size() : widest(table.rows);
  for (std::size_t column = 0; column < width; ++column) {
    const auto title = table.header.cell(column);
    const auto is_filled = [&](const CsvRow& row) { return !row.cell(column).empty(); };
    const bool is_index = has_header && (title.empty() || title.starts_with("Unnamed: "));
    if (column == table.files || column == split || is_index) continue;
    if (std::ranges::any_of(table.rows, is_filled)) others.push_back(column);
  }
  return others;
}

std::string describe_columns(const LabelTable& table, const ColumnNumbers& columns) {
  std::vector<std::string> names;
  for (const auto column : columns) names.push_back(table.describe(column));
  return some_of(names, 8);
}

void refuse_longer_rows(const LabelTable& table) {
  for (const auto& row : table.rows) {
    if (table.header.cells.empty() || row.cells.size() <= table.header.cells.size()) continue;
    throw std::invalid_argument(fmt::format(
        "{}, line {}: it has more cells than the header. Put quotes around a cell that holds the "
        "separator",
        table.file, row.line));
  }
}

/// Captions and measurements are not classes.
bool has_few_values(const LabelTable& table, std::size_t column) {
  constexpr std::size_t always_few = 20;
  std::set<std::string> values;
  for (const auto& row : table.rows) values.insert(row.cell(column));
  return values.size() <= std::max(always_few, table.rows.size() / 2);
}

}  // namespace

std::string LabelTable::describe(std::size_t column) const {
  if (header.cells.empty()) return fmt::format("column {}", column + 1);
  return fmt::format("'{}' (column {})", join(words(header.cell(column)), " "), column + 1);
}

std::optional<LabelTable> find_label_table(const std::string& file, const std::string& text,
                                           const FileOfCell& file_of) {
  constexpr std::size_t bytes_to_try = 1 << 18, rows_to_try = 60, columns_to_try = 30;
  std::vector<FileColumn> tried;
  for (const char separator : {'\t', ';', ',', '|', ' '}) {
    auto rows = filled_rows(std::string_view(text).substr(0, bytes_to_try), separator);
    rows.resize(std::min(rows.size(), rows_to_try));
    for (std::size_t column = 0; column < std::min(widest(rows), columns_to_try); ++column) {
      tried.push_back(try_column(rows, separator, column, file_of));
    }
  }
  std::ranges::stable_sort(tried, std::greater(), &FileColumn::with_endings_and_all);
  if (tried.empty() || tried[0].with_endings_and_all.second == 0) return std::nullopt;
  const auto best = tried[0];
  LabelTable table{file, {}, filled_rows(text, best.separator), best.column};
  take_header(table, best.files);
  std::erase_if(tried, [&](const FileColumn& other) {
    const auto [with_endings, all] = other.with_endings_and_all;
    const auto [most_with_endings, most] = best.with_endings_and_all;
    return other.separator != best.separator || (with_endings > 0) != (most_with_endings > 0) ||
           2 * all <= most;
  });
  // Row numbers have no title.
  const auto is_untitled = [&](auto& other) { return table.header.cell(other.column).empty(); };
  if (!std::ranges::all_of(tried, is_untitled)) std::erase_if(tried, is_untitled);
  table.files = tried[0].column;
  for (const auto& rival : tried) {
    if (rival.files == tried[0].files) continue;
    throw std::invalid_argument(
        fmt::format("{} names different images in {}. Keep only the column to use", file,
                    describe_columns(table, {table.files, rival.column})));
  }
  refuse_longer_rows(table);
  return table;
}

std::optional<std::size_t> split_column(const LabelTable& table) {
  for (std::size_t column = 0; column < table.header.cells.size(); ++column) {
    const auto names_a_split = [&](auto& row) {
      return parse_split_name(row.cell(column)).has_value();
    };
    if (!is_titled(table.header.cells[column], split_titles)) continue;
    if (std::ranges::any_of(table.rows, names_a_split)) return column;
  }
  return std::nullopt;
}

std::size_t label_column(const LabelTable& table, const std::vector<std::string>& known) {
  const auto others = other_columns(table);
  const auto those = [&](const auto& qualifies) {
    ColumnNumbers columns;
    std::ranges::copy_if(others, std::back_inserter(columns), qualifies);
    return columns;
  };
  const auto titled =
      those([&](auto column) { return is_titled(table.header.cell(column), label_titles); });
  const auto matching = those([&](auto column) {
    const auto cell = table.rows.front().cell(column);
    return std::ranges::count(known, cell.substr(0, cell.find(' '))) > 0;
  });
  if (titled.size() == 1) return titled[0];
  if (matching.size() == 1) return matching[0];
  if (others.size() == 1 && has_few_values(table, others[0])) return others[0];
  if (others.size() <= 1) {
    throw std::invalid_argument(fmt::format(
        "{} names images in {}, and has no column of labels. Give that the title 'label'",
        table.file, table.describe(table.files)));
  }
  throw std::invalid_argument(fmt::format(
      "the labels of {} could be in any of {}. Give the one to use the title 'label', and remove "
      "or rename the others",
      table.file, describe_columns(table, titled.empty() ? others : titled)));
}

}  // namespace yoke::trainer
