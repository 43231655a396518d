#pragma once

#include "trainer/report/console.hpp"

namespace yoke::trainer {

/// Prints what follows the "data" line: the first classes, the splits, and the warnings.
void show_data_details(Console& console, const Dataset& data);

void show_data_warnings(Console& console, const Dataset& data);

}  // namespace yoke::trainer
