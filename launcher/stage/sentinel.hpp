#pragma once

#include "base/process.hpp"

namespace yoke::launcher {

/// Starts a process that ends the job step if this task's slurmstepd dies or freezes. srun would
/// otherwise wait for ever to hear of the task. Call it before any thread starts. It does nothing
/// unless slurmstepd is this process's parent.
void start_sentinel(const Environment& environment);

}  // namespace yoke::launcher
