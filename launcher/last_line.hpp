#pragma once

#include <optional>
#include <string>

namespace yoke::launcher {

/// Returns the line that explains the end of a job step, without "yoke: ".
std::string last_line(const std::string& finding, int status);

/// Removes such a line from what a job step has written on standard error, and returns it. Whoever
/// forwards that stream prints it last, after the other ranks' and Slurm's own lines.
std::string take_last_line(std::string& text);

/// Returns the status that the last of such lines gives, or nothing if there is none.
std::optional<int> status_in(const std::string& last_lines);

}  // namespace yoke::launcher
