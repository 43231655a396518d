#pragma once

#include <string>

namespace yoke::slurm {

/// Returns whether a program links libyoke. Such a program starts yoke-stage itself.
bool built_on_yoke(const std::string& path);

}  // namespace yoke::slurm
