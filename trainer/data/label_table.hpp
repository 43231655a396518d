#pragma once

// Finds the separator, the header and the columns of a table of files and labels. The files
// themselves show which column names them, so a table needs no header, or may have one in any
// language.

#include <functional>
#include <optional>

#include "base/csv.hpp"

namespace yoke::trainer {

struct LabelTable {
  std::string file;
  CsvRow header;  ///< It has no cells if there is none.
  std::vector<CsvRow> rows;
  std::size_t files = 0;  ///< This column names the images.

  /// Returns a column's name with its number, as in "'label' (column 2)".
  [[nodiscard]] std::string describe(std::size_t column) const;
};

/// Returns a file that a cell names, or "".
using FileOfCell = std::function<std::string(const std::string& cell)>;

/// Returns nothing if no column of the first rows names files. Throws std::invalid_argument if two
/// do.
std::optional<LabelTable> find_label_table(const std::string& file, const std::string& text,
                                           const FileOfCell& file_of);

/// Returns the column that says whether a row is for training, if there is one.
std::optional<std::size_t> split_column(const LabelTable& table);

/// Returns the column of the labels. One whose cells begin with `known` classes is preferred.
/// Throws std::invalid_argument, naming the columns, unless just one can be meant.
std::size_t label_column(const LabelTable& table, const std::vector<std::string>& known);

}  // namespace yoke::trainer
