#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <functional>
#include <vector>

#include "topology/process.hpp"

namespace yoke::launcher {

/// Receives, as events, SIGCHLD and the signals that a launcher passes on. Make it before any thread.
class Signals {
 public:
  Signals();

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] signalfd_siginfo next() const;

  /// Forks a child that has the signal mask that this process had at first, and gets `on_parent_death` if this ends.
  [[nodiscard]] pid_t fork_child(int on_parent_death) const;

  /// Returns a child's exit code, and meanwhile hands every other signal to `on_signal`.
  int wait_for(pid_t child, const std::function<void(const signalfd_siginfo&)>& on_signal) const;

 private:
  sigset_t original_{};
  Descriptor fd_;
};

/// Whether this process's children had the signal too: it came from the terminal, or from Slurm.
bool reached_children(const signalfd_siginfo& signal);

/// The living processes below this one.
std::vector<pid_t> descendants();

/// Kills them all. Orphans are found only if this process is a subreaper.
void kill_descendants();

}  // namespace yoke::launcher
