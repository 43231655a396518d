#include "launcher/stage/supervisor.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstring>

#include "launcher/stage/pmix_server.hpp"
#include "launcher/stage/streams.hpp"
#include "slurm/step.hpp"

namespace yoke::launcher {
namespace {

using Clock = std::chrono::steady_clock;

/// Ranks that fail together end by themselves within the first period.
constexpr std::chrono::seconds before_term(1);
constexpr std::chrono::seconds before_kill(6);
constexpr int guard_died = SIGPWR;

class Supervisor {
 public:
  Supervisor(const Signals& signals, std::string host) : signals_(signals), host_(std::move(host)) {}

  void start(const Rank& rank, const Words& program, const std::string& label) {
    Pipe input;
    Pipe output;
    Pipe errors;
    const pid_t pid = signals_.fork_child(SIGKILL);
    if (pid == 0) {
      dup2(input.reader.get(), STDIN_FILENO);
      dup2(output.writer.get(), STDOUT_FILENO);
      dup2(errors.writer.get(), STDERR_FILENO);
      become(rank, program);
    }
    living_[pid] = rank.number;
    streams_.add(std::move(input.writer), std::move(output.reader), std::move(errors.reader), label);
  }

  int run() {
    while (!living_.empty()) {
      if (streams_.pump(signals_.fd(), status_ == 0 ? 1000 : 50)) handle(signals_.next());
      if (status_ != 0) stop_the_rest();
    }
    streams_.finish();
    if (must_explain_) say(failure_);
    return status_;
  }

 private:
  static void signal_all(int signal) {
    for (const pid_t pid : descendants()) kill(pid, signal);
  }

  void handle(const signalfd_siginfo& signal) {
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD) return reap();
    if (number == SIGPIPE) return;
    interrupted_ = true;
    if (number == guard_died) return signal_all(SIGKILL);
    if (!reached_children(signal)) signal_all(number);
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto rank = living_.extract(pid);
      if (rank.empty() || status == 0 || status_ != 0) continue;
      status_ = exit_code(status);
      failed_at_ = Clock::now();
      must_explain_ = WIFSIGNALED(status) && !interrupted_ && WTERMSIG(status) != SIGPIPE;
      failure_ = fmt::format("rank {} on {} {}", rank.mapped(), host_,
                             WIFSIGNALED(status) ? fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                                                               strsignal(WTERMSIG(status)))
                                                 : fmt::format("exited with {}", status_));
    }
  }

  void stop_the_rest() {
    if (living_.empty()) return;
    if (!terminated_ && Clock::now() > failed_at_ + before_term) {
      terminated_ = true;
      // Ranks that have met each other exit with 1 after naming the culprit, which need not be the first to exit.
      must_explain_ = !interrupted_ && !(status_ == 1 && pmix_is_used());
      failure_ += "; the others were stopped";
      signal_all(SIGTERM);
      signal_all(SIGCONT);  // one that is stopped would not notice
    }
    if (Clock::now() < failed_at_ + before_kill) return;
    for (const auto& [pid, rank] : living_) kill(pid, SIGKILL);
  }

  const Signals& signals_;
  std::string host_;
  Streams streams_;
  std::map<pid_t, int> living_;
  int status_ = 0;
  std::string failure_;
  Clock::time_point failed_at_;
  bool must_explain_ = false, terminated_ = false, interrupted_ = false;
};

}  // namespace

void become(const Rank& rank, const Words& program) {
  slurm::bind(rank.assignment);
  const int error = execute(program, rank.assignment.variables);
  say(fmt::format("cannot run {}: {}", program.front(), std::strerror(error)));
  _exit(error);
}

int supervise(const std::vector<Rank>& ranks, const Words& program, const Signals& signals, bool label) {
  Supervisor supervisor(signals, slurm::node_name(ranks.front().assignment.variables));
  const auto width = std::to_string(ranks.back().number).size();
  for (const auto& rank : ranks) {
    supervisor.start(rank, program, label ? fmt::format("{:{}}: ", rank.number, width) : "");
  }
  return supervisor.run();
}

void guard_descendants() {
  const Signals signals;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t inner = signals.fork_child(guard_died);
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // it is not inherited
  if (inner == 0) return;
  const int status = signals.wait_for(inner, [&](const signalfd_siginfo& signal) {
    if (!reached_children(signal)) kill(inner, static_cast<int>(signal.ssi_signo));
  });
  kill_descendants();
  _exit(status);
}

}  // namespace yoke::launcher
