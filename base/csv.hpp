#pragma once

// These functions read a table that a person, a program or a spreadsheet has saved. They are in the
// library yoke_csv, apart from the rest of base/.

#include <string>
#include <string_view>
#include <vector>

namespace yoke {

/// Returns a file's text with "\n" as its line end, and with no byte-order mark. UTF-16, which must
/// begin with such a mark, becomes UTF-8. Any other bytes are kept as they are. For a workbook, it
/// throws std::invalid_argument, whose message names `file`.
std::string decode_text(std::string bytes, const std::string& file);

struct CsvRow {
  int line = 0;  ///< The row begins on this line. The first line is 1.
  std::vector<std::string> cells;

  /// Returns "" for a column that the row does not reach.
  [[nodiscard]] std::string cell(std::size_t column) const {
    return column < cells.size() ? cells[column] : "";
  }
};

/// Splits the result of decode_text() as RFC 4180 does, and drops the empty lines. Spaces are kept,
/// except around a quoted cell. A quote that opens no quoted cell is an ordinary character, so a
/// stray one does not swallow the rows below it.
std::vector<CsvRow> parse_csv(std::string_view text, char separator);

}  // namespace yoke
