#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "launcher/signals.hpp"

namespace yoke::launcher {

/// Says how a signal to stop reaches the ranks. srun would kill its tasks on TERM or HUP, and would
/// hold INT back.
enum class Stop : std::uint8_t {
  as_it_comes,  ///< The child gets the signal itself.
  by_usr1,      ///< TERM, HUP and INT become USR1, on which a yoke program saves and exits.
  by_keepers,   ///< The keepers of a watched program are asked to send it TERM.
};

struct AttemptOptions {
  bool under_slurm = false;  ///< The child is srun.
  Stop stop = Stop::as_it_comes;
  std::chrono::seconds stop_timeout{};  ///< A graceful stop may take this long.
  bool ends_on_lost_node = false;       ///< srun would otherwise wait long for that node's tasks.
};

struct AttemptResult {
  int status = 0;
  bool interrupted = false;  ///< yrun got a signal.
  bool abandoned = false;    ///< srun gave up on the job step, which Slurm may still list.
  std::optional<std::string> lost_node{};
};

/// Runs one job step in a child process, which calls `exec`. Forwards signals to it until it ends.
AttemptResult run_attempt(const Signals& signals, const AttemptOptions& options,
                          const std::function<void()>& exec);

}  // namespace yoke::launcher
