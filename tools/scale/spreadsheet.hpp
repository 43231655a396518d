#pragma once

#include <string>
#include <vector>

#include "tools/scale/study.hpp"

namespace yoke::tools {

/// Reads the columns "gpus" and "hours" of a table, as spreadsheets save it in any locale. Rows of one count are
/// averaged. Throws std::invalid_argument, with `file` and the line.
std::vector<Measurement> parse_measurements(std::string bytes, const std::string& file);

}  // namespace yoke::tools
