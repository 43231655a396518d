#pragma once

#include "tools/scale/table.hpp"

namespace yoke::tools {

struct Columns {
  std::size_t gpus = 0, values = 1;
  Quantity quantity = Quantity::hours;  ///< This is what the column `values` holds.
  /// These columns could also have been read, but another one's name or kind has precedence.
  std::vector<std::size_t> passed_over{};
};

/// Decides which columns to read. Throws std::invalid_argument if no column fits, or if several
/// that differ fit equally well.
Columns choose_columns(const Table& table, const ColumnChoice& choice);

}  // namespace yoke::tools
