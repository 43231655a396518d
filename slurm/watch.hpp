#pragma once

// These functions put a program that is not built on yoke under the watch, which names the rank
// that fails, hangs or lags. launcher/watch/main.cpp describes how the watch works.

#include <csignal>
#include <string>

#include "slurm/srun_command.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

/// Carries the job step's secret to its tasks. The program itself does not get the variable.
inline constexpr auto watch_key_variable = "SLURM_YOKE_KEY";
/// Names the socket of the node's watcher, in the abstract namespace.
inline constexpr auto watch_socket_variable = "YOKE_WATCH";

/// Marks the second rank of the first node. If the hook finds it in a worker of torchrun, that
/// launcher was started more than once on the node.
inline constexpr auto second_rank_variable = "YOKE_SECOND_RANK";

/// Asks the keepers to send TERM to their ranks. Slurm would send TERM itself to data loader
/// workers too, and a process that is not a keeper ignores this signal by default.
inline constexpr int stop_request = SIGWINCH;

/// Turns the watch off unless the job step can be watched. Throws std::invalid_argument if an
/// option then has no effect that the user would rely on. Otherwise it gives the watch its title.
void settle_watch(StageSettings& settings, const SrunCommand& command,
                  const Environment& environment);

/// Returns a new value for `watch_key_variable`.
std::string new_watch_key();

/// Forks. The parent becomes the rank's keeper, and the call returns in the child, with the
/// variables that the program must get. `environment` is the rank's, with the key. If the watch
/// cannot start, nothing is forked, the result is empty, and rank 0 prints a warning.
Environment fork_keeper(const StageSettings& settings, const Environment& environment);

/// Connects to a watcher's socket. The result is empty unless this user listens there.
Descriptor connect_to_watcher(const std::string& name);

/// Listens on a watcher's socket, without blocking. Throws std::system_error.
Descriptor listen_as_watcher(const std::string& name);

/// Returns the process at the other end of a local socket, or 0 if that belongs to another user.
pid_t own_peer(const Descriptor& socket);

/// Ends the watch over this job step, if there is one. A program that is built on yoke calls it,
/// since it names failed ranks by itself. It is watched only if a script has started it.
void dismiss_watch(const Environment& environment);

}  // namespace yoke::slurm
