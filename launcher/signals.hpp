#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <functional>
#include <vector>

#include "base/process.hpp"

namespace yoke::launcher {

/// Receives SIGCHLD, and the signals that a launcher forwards, through a signalfd. Construct it
/// before any thread starts.
class Signals {
 public:
  Signals();

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] signalfd_siginfo next() const;

  /// Forks a child with this process's original signal mask. The child receives the signal
  /// `on_parent_death` if this process ends.
  [[nodiscard]] pid_t fork_child(int on_parent_death) const;

  /// Waits for a child and returns its exit code. Meanwhile it passes other signals to `on_signal`.
  int wait_for(pid_t child, const std::function<void(const signalfd_siginfo&)>& on_signal) const;

 private:
  sigset_t original_{};
  Descriptor fd_;
};

bool is_slurmstepd(pid_t process);

/// Returns the state letter of a process, or 0 if it is gone. 'Z' means that all its threads have
/// ended.
char state_of(pid_t process);

/// Returns text such as "exited with 5" or "was ended by signal 9 (Killed)".
std::string describe_exit(int wait_status);

/// Returns whether the children also got the signal, because the terminal or Slurm sent it.
bool reached_children(const signalfd_siginfo& signal);

/// Returns the living descendants of a process.
std::vector<pid_t> descendants(pid_t ancestor = getpid());

/// Kills all descendants. It finds orphans only if this process is a subreaper.
void kill_descendants();

}  // namespace yoke::launcher
