#pragma once

// Each takes the words after its name, and returns the exit status.

#include "topology/process.hpp"

namespace yoke::tools {

int plan_command(const Words& arguments);
int doctor_command(const Words& arguments);
int report_command(const Words& arguments);
int scale_command(const Words& arguments);

}  // namespace yoke::tools
