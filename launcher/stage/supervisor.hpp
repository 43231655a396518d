#pragma once

#include <vector>

#include "launcher/signals.hpp"
#include "slurm/assignment.hpp"

namespace yoke::launcher {

struct Rank {
  int number = 0;
  slurm::Assignment assignment;  ///< with the rank's whole environment
};

/// Binds this process and replaces it with the program. If that fails, exits with errno, as srun's tasks do.
[[noreturn]] void become(const Rank& rank, const Words& program);

/// Runs the ranks to their end, and passes signals on to them. Once one fails, the others are stopped.
/// Returns the exit code of the first to fail.
int supervise(const std::vector<Rank>& ranks, const Words& program, const Signals& signals, bool label);

/// Does for a machine with no Slurm what slurmstepd does: splits this process in two, so that whichever is killed, the
/// other ends every descendant. Returns in the inner one, which is to call supervise.
void guard_descendants();

}  // namespace yoke::launcher
