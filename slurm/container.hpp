#pragma once

// A container may hide yoke's files, or the rank's variables.
//
// Apptainer is a program, so yoke-stage runs before it, on the host. pyxis is a SPANK plugin, which
// moves the task into the container before any program starts. There, only yoke's own plugin can
// place the task, and only if Slurm calls it before pyxis.

#include <string>

#include "slurm/srun_command.hpp"

namespace yoke::slurm {

bool uses_pyxis(const SrunCommand& command, const Environment& environment);

/// Returns whether the user has asked pyxis to show a file of the host under the same path.
bool is_mounted(const std::string& file, const SrunCommand& command,
                const Environment& environment);

/// Returns the words to put before yoke-stage in a container. They explain it if the file is not
/// there.
Words stage_guard();

/// Returns copies of the variables that make a rank, under the names that Apptainer and Singularity
/// pass into a clean environment.
Environment for_clean_apptainer(const Environment& variables);

}  // namespace yoke::slurm
