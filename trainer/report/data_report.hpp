#pragma once

#include "trainer/report/console.hpp"

namespace yoke::trainer {

/// Prints what follows the "data" line: the first classes, the splits, and the warnings.
void show_data_details(Console& console, const Dataset& data);

void show_data_warnings(Console& console, const Dataset& data);

/// Names the shards that lack samples.
void show_damage(Console& console, const Dataset& data);

/// Returns the stage of --stage, which shows its progress on the console.
Stage stage_for(const Options& options, Console& console);

}  // namespace yoke::trainer
