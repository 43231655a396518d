#include "launcher/signals.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/text.hpp"

namespace yoke::launcher {

Signals::Signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGPWR}) {
    sigaddset(&set, signal);
  }
  (void)std::signal(SIGCHLD, SIG_DFL);  // If SIGCHLD is ignored, children leave no exit status.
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

int Signals::wait_for(pid_t child,
                      const std::function<void(const signalfd_siginfo&)>& on_signal) const {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const auto signal = next();
    if (signal.ssi_signo != SIGCHLD && signal.ssi_signo != SIGPIPE) on_signal(signal);
  }
  return exit_code(status);
}

bool is_slurmstepd(pid_t process) {
  return read_file("/proc/" + std::to_string(process) + "/comm") == "slurmstepd\n";
}

char state_of(pid_t process) {
  const auto stat = read_file(fmt::format("/proc/{}/stat", process)).value_or("");
  const auto fields = words(stat.substr(stat.rfind(')') + 1));
  constexpr std::size_t thread_count = 17;
  if (fields.size() <= thread_count) return 0;
  if (fields[0] == "Z" && fields[thread_count] != "1") return 'S';
  return fields[0].front();
}

std::string describe_exit(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return fmt::format("exited with {}", exit_code(wait_status));
  const int signal = WTERMSIG(wait_status);
  return fmt::format("was ended by signal {} ({})", signal, strsignal(signal));
}

bool reached_children(const signalfd_siginfo& signal) {
  return signal.ssi_code == SI_KERNEL || is_slurmstepd(static_cast<pid_t>(signal.ssi_pid));
}

std::vector<pid_t> descendants(pid_t ancestor) {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = to_count(entry.path().filename().string());
    if (!pid) continue;
    if (const auto parent = parent_of(*pid)) children.emplace(*parent, *pid);
  }
  std::vector<pid_t> found{ancestor};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (auto [child, end] = children.equal_range(found[i]); child != end; ++child) {
      found.push_back(child->second);
    }
  }
  return {found.begin() + 1, found.end()};
}

void kill_descendants() {
  // The loop repeats because a process may fork before it dies. It is bounded because a process
  // that is stuck in a driver never dies.
  for (int round = 0; round < 500; ++round) {
    const auto living = descendants();
    for (const pid_t pid : living) kill(pid, SIGKILL);
    while (waitpid(-1, nullptr, WNOHANG) > 0) continue;
    if (living.empty()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace yoke::launcher
