#pragma once

// Each command takes the arguments after its name, and returns the exit status.

#include "base/process.hpp"

namespace yoke::tools {

int plan_command(const Words& arguments);
int doctor_command(const Words& arguments);
int report_command(const Words& arguments);
int status_command(const Words& arguments);
int scale_command(const Words& arguments);

}  // namespace yoke::tools
