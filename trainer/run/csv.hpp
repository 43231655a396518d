#pragma once

#include <string>

namespace yoke::trainer {

/// A name as a quoted CSV field. One that a spreadsheet would run as a formula, or change into a number, a date or a
/// truth value, gets an apostrophe before it. Plain whole numbers are left, as they look the same either way.
std::string csv_text(const std::string& name);

}  // namespace yoke::trainer
