#pragma once

// These functions read the numbers in a table's cells, as people and spreadsheets write them.

#include <optional>
#include <string>

namespace yoke::tools {

/// Takes the marks out of a number that has only one reading, such as 1,234.5 or 1 234. It leaves
/// 1,234 and 1.234 as they are.
std::string without_thousands_marks(const std::string& text);

/// Parses a non-negative number with a decimal point or a decimal comma.
std::optional<double> decimal(std::string text);

/// Parses a number of hours, or H:MM[:SS], or sacct's D-HH:MM:SS.
std::optional<double> hours_in(std::string text);

/// Parses a number of images a second, which may end in that unit.
std::optional<double> throughput_in(std::string text);

/// Returns whether `mark` could be a thousands separator in the text, as the comma of 1,234 could.
bool may_mark_thousands(const std::string& text, char mark);

}  // namespace yoke::tools
