#pragma once

#include <string>

namespace yoke::slurm {

/// Whether a program is linked with libyoke, and so will hand itself to yoke-stage.
bool built_on_yoke(const std::string& path);

}  // namespace yoke::slurm
