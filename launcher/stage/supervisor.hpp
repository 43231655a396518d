#pragma once

#include <functional>
#include <vector>

#include "launcher/signals.hpp"
#include "slurm/assignment.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::launcher {

struct Rank {
  int number = 0;
  slurm::Assignment assignment;  ///< It must hold the rank's whole environment before exec.
  int pmi_socket = -1;           ///< If the rank has one, it stays open in the program.
};

/// Binds this process and replaces it with the program. If that fails, exits with errno, as srun's
/// tasks do. Under the watch, this process becomes the rank's keeper, and its child does that.
[[noreturn]] void exec_rank(const Rank& rank, const Words& program,
                            const slurm::StageSettings& settings);

/// Runs the ranks until they end, and forwards signals to them. Once a rank fails, it stops the
/// others. Returns the exit code of the first rank that failed, or 0. `start_servers` is called
/// after the last fork, and returns whether it has started a PMIx server.
int supervise(const std::vector<Rank>& ranks, const Words& program, const Signals& signals,
              const slurm::StageSettings& settings, const std::function<bool()>& start_servers);

/// Ensures that no rank outlives the launcher, as slurmstepd does under Slurm. It forks, and if
/// either process is killed, the other kills every descendant. It returns only in the child, which
/// should call supervise().
void guard_descendants();

}  // namespace yoke::launcher
