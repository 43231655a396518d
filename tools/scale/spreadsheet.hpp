#pragma once

#include <string>
#include <vector>

#include "tools/scale/study.hpp"
#include "tools/scale/table.hpp"

namespace yoke::tools {

/// A throughput gives no time of a run, so it becomes the time for this many images.
inline constexpr double images_of_a_nominal_run = 1e6;

/// Holds the measurements of a table, and says where they came from.
struct Spreadsheet {
  std::vector<Measurement> measured;
  std::string file;
  std::string gpus_column, values_column;  ///< These are names, or numbers if there is no header.
  bool of_throughput = false;
  std::size_t rows = 0;
  std::vector<std::string> notes;  ///< These tell the user what was read and what was left out.
};

/// Reads the numbers of GPUs, and the hours or the images a second, from a table as spreadsheets
/// save it in any locale. Rows with the same number of GPUs are averaged. For bad or ambiguous
/// input it throws std::invalid_argument, whose message names `file`, and the line or the columns.
Spreadsheet parse_spreadsheet(std::string bytes, const std::string& file,
                              const ColumnChoice& choice = {});

}  // namespace yoke::tools
