#pragma once

#include "topology/process.hpp"

namespace yoke::tools {

/// `yoke plan`. Throws std::invalid_argument for bad usage or input.
int plan_command(const Words& arguments);

}  // namespace yoke::tools
