#pragma once

#include <string>

#include "base/process.hpp"

namespace yoke::slurm {

/// Returns whether the program that srun would find by this name links libyoke. Such a program
/// starts yoke-stage itself.
bool built_on_yoke(const std::string& program, const Environment& environment);

}  // namespace yoke::slurm
