#pragma once

#include "tools/scale/study.hpp"
#include "tools/scale/trial.hpp"

namespace yoke::tools {

/// Prints the study's table and recommendation. With `of_throughput`, its times came from a table
/// of images a second, and so are those of a million images.
void print_study(const Study& study, const std::vector<Trial>& trials, bool of_throughput);

}  // namespace yoke::tools
