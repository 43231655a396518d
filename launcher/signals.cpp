#include "launcher/signals.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "topology/text.hpp"

namespace yoke::launcher {

Signals::Signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGPWR}) {
    sigaddset(&set, signal);
  }
  (void)std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, children leave no status
  pthread_sigmask(SIG_BLOCK, &set, &original_);
  fd_ = Descriptor(signalfd(-1, &set, SFD_CLOEXEC));
  if (!fd_) throw std::system_error(errno, std::generic_category(), "cannot watch signals");
}

signalfd_siginfo Signals::next() const {
  signalfd_siginfo signal{};
  while (read(fd(), &signal, sizeof signal) < 0 && errno == EINTR) continue;
  return signal;
}

pid_t Signals::fork_child(int on_parent_death) const {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, on_parent_death);
    if (getppid() != parent) _exit(1);
    pthread_sigmask(SIG_SETMASK, &original_, nullptr);
  }
  return child;
}

int Signals::wait_for(pid_t child, const std::function<void(const signalfd_siginfo&)>& on_signal) const {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const auto signal = next();
    if (signal.ssi_signo != SIGCHLD && signal.ssi_signo != SIGPIPE) on_signal(signal);
  }
  return exit_code(status);
}

bool reached_children(const signalfd_siginfo& signal) {
  return signal.ssi_code == SI_KERNEL ||
         read_file("/proc/" + std::to_string(signal.ssi_pid) + "/comm") == "slurmstepd\n";
}

std::vector<pid_t> descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = to_count(entry.path().filename().string());
    if (const auto parent = pid ? parent_of(*pid) : std::nullopt) children.emplace(*parent, *pid);
  }
  std::vector<pid_t> found{getpid()};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child) found.push_back(child->second);
  }
  return {found.begin() + 1, found.end()};
}

void kill_descendants() {
  // Again and again, as one may fork before it dies; not for ever, as one that is stuck in a driver does not die.
  for (int round = 0; round < 500; ++round) {
    const auto living = descendants();
    for (const pid_t pid : living) kill(pid, SIGKILL);
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
    if (living.empty()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace yoke::launcher
