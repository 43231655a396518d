#pragma once

#include "base/csv.hpp"
#include "tools/scale/column_names.hpp"

namespace yoke::tools {

/// Holds the columns that the user chose. Each is a name, a number from 1, or empty.
struct ColumnChoice {
  std::string gpus, hours, throughput;

  [[nodiscard]] const std::string& of(Quantity quantity) const {
    if (quantity == Quantity::gpus) return gpus;
    return quantity == Quantity::hours ? hours : throughput;
  }
};

/// Returns whether `chosen` is the name or the number of this column of the header.
bool is_chosen(const CsvRow& header, std::size_t column, const std::string& chosen);

struct Table {
  std::string file;
  CsvRow header;             ///< It has no cells if the table is two columns with no names.
  std::vector<CsvRow> rows;  ///< Their cells are trimmed, and no row is empty or a comment.

  /// Returns a column's name in quotes with its number, as in "'Time (h)' (column 3)".
  [[nodiscard]] std::string describe(std::size_t column) const;
};

/// Finds the separator and the header, which may have titles above it. Throws
/// std::invalid_argument if the file has no table of measurements, or several.
Table find_table(std::string bytes, const std::string& file, const ColumnChoice& choice);

}  // namespace yoke::tools
