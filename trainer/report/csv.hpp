#pragma once

#include <string>

namespace yoke::trainer {

/// Returns `name` as a quoted CSV field. It puts an apostrophe first if a spreadsheet would run the
/// name as a formula, or convert it to a number, a date or a truth value. Plain whole numbers get
/// no apostrophe, because they look the same either way.
std::string csv_text(const std::string& name);

}  // namespace yoke::trainer
