// The supervisor forks the ranks of a fan-out. It then runs one poll loop, which forwards their
// streams, forwards signals to them and reaps them.
//
// The PMIx server starts only after the last fork, because a child would inherit any lock that the
// server's threads held. So each rank waits on a pipe for the variables that lead it to the server.
//
// The first rank to fail sets the exit status. The other ranks get 1 s to exit by themselves, then
// SIGTERM, and SIGKILL at 6 s. The supervisor names the failed rank if a signal killed it or if the
// others had to be stopped, unless the ranks have explained the failure or the user interrupted.
//
// Under the watch its children are the ranks' keepers, which exit together once the watch has
// explained a failure.
//
// A signal from the terminal or from Slurm has already reached the ranks, and is not sent again.

#include "launcher/stage/supervisor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstdio>
#include <cstring>

#include "launcher/stage/streams.hpp"
#include "rendezvous/pmix_server.hpp"
#include "slurm/container.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"

namespace yoke::launcher {
namespace {

using Clock = std::chrono::steady_clock;

/// This delay lets ranks that fail together exit by themselves.
constexpr std::chrono::seconds before_term(1);
constexpr std::chrono::seconds before_kill(6);
constexpr int guard_died = SIGPWR;

/// Each entry ends with a null character, and an empty one ends the list.
void send_variables(const Descriptor& pipe, const Environment& variables) {
  std::string text;
  for (const auto& [name, value] : variables) text.append(name).append("=").append(value) += '\0';
  write_all(pipe.get(), text + '\0');
}

/// Exits if the supervisor has failed to start the server.
void receive_variables(const Descriptor& pipe, Environment& variables) {
  FILE* stream = fdopen(pipe.get(), "r");
  char* entry = nullptr;
  std::size_t capacity = 0;
  while (getdelim(&entry, &capacity, '\0', stream) > 0) {
    const char* equals = std::strchr(entry, '=');
    if (equals == nullptr) return;
    variables[std::string(entry, equals - entry)] = equals + 1;
  }
  _exit(1);
}

class Supervisor {
 public:
  Supervisor(const Signals& signals, const slurm::StageSettings& settings, std::string host)
      : signals_(signals), settings_(settings), host_(std::move(host)) {}

  /// Returns the pipe on which the rank waits for send_variables().
  Descriptor start(Rank rank, const Words& program, const std::string& label) {
    Pipe variables;
    Pipe input;
    Pipe output;
    Pipe errors;
    const pid_t pid = signals_.fork_child(SIGKILL);
    if (pid == 0) {
      dup2(input.reader.get(), STDIN_FILENO);
      dup2(output.writer.get(), STDOUT_FILENO);
      dup2(errors.writer.get(), STDERR_FILENO);
      if (rank.pmi_socket >= 0) fcntl(rank.pmi_socket, F_SETFD, 0);
      variables.writer.reset();
      receive_variables(variables.reader, rank.assignment.variables);
      exec_rank(rank, program, settings_);
    }
    living_[pid] = rank.number;
    streams_.add(std::move(input.writer), std::move(output.reader), std::move(errors.reader),
                 label);
    return std::move(variables.writer);
  }

  int run() {
    while (!living_.empty()) {
      if (streams_.pump(signals_.fd(), status_ == 0 ? 1000 : 50)) handle(signals_.next());
      if (status_ != 0) stop_the_rest();
    }
    const bool explained = streams_.finish();
    if (must_explain_ && !explained) say(failure_);
    if (streams_.output_error() == 0) return status_;
    say(fmt::format("cannot write to standard output: {}", std::strerror(streams_.output_error())));
    return status_ == 0 ? 1 : status_;
  }

 private:
  static void signal_all(int signal) {
    for (const pid_t pid : descendants()) kill(pid, signal);
  }

  /// A keeper passes TERM on by itself.
  void forward(int signal) const {
    if (signal != SIGTERM || !settings_.watch) return signal_all(signal);
    for (const auto& [pid, rank] : living_) kill(pid, signal);
  }

  void handle(const signalfd_siginfo& signal) {
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD) return reap();
    if (number == SIGPIPE) return;
    interrupted_ = true;
    if (number == guard_died) return signal_all(SIGKILL);
    if (!reached_children(signal)) forward(number);
    // A stopped process would not act on the signal.
    if (number == SIGTERM || number == SIGHUP || number == SIGINT) signal_all(SIGCONT);
  }

  void reap() {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto rank = living_.extract(pid);
      if (rank.empty() || status == 0 || status_ != 0) continue;
      status_ = exit_code(status);
      failed_at_ = Clock::now();
      must_explain_ = WIFSIGNALED(status) && !interrupted_ && WTERMSIG(status) != SIGPIPE;
      failure_ = fmt::format("rank {} on {} {}", rank.mapped(), host_, describe_exit(status));
    }
  }

  void stop_the_rest() {
    if (living_.empty()) return;
    if (!terminated_ && Clock::now() > failed_at_ + before_term) {
      terminated_ = true;
      // After the rendezvous, ranks exit with these statuses once they have said why. The failed
      // rank need not be the first to exit.
      const bool self_explained =
          status_ == 1 || status_ == 2 || status_ == stopped_with_checkpoint;
      must_explain_ = !interrupted_ && !(self_explained && rendezvous::pmix_is_used());
      failure_ += "; the others were stopped";
      forward(SIGTERM);
      signal_all(SIGCONT);  // A stopped process would not act on SIGTERM.
    }
    if (Clock::now() < failed_at_ + before_kill) return;
    for (const auto& [pid, rank] : living_) kill(pid, SIGKILL);
  }

  const Signals& signals_;
  const slurm::StageSettings& settings_;
  std::string host_;
  Streams streams_;
  std::map<pid_t, int> living_;
  int status_ = 0;
  std::string failure_;
  Clock::time_point failed_at_;
  bool must_explain_ = false, terminated_ = false, interrupted_ = false;
};

}  // namespace

void exec_rank(const Rank& rank, const Words& program, const slurm::StageSettings& settings) {
  slurm::bind(rank.assignment);
  auto variables = rank.assignment.variables;
  if (settings.watch) {
    for (const auto& [name, value] : slurm::fork_keeper(settings, variables)) {
      variables[name] = value;
    }
  }
  variables.erase(slurm::watch_key_variable);
  if (settings.clean_apptainer) variables.merge(slurm::for_clean_apptainer(variables));
  const int error = execute(program, variables);
  say(fmt::format("cannot run {}: {}", program.front(), std::strerror(error)));
  _exit(error);
}

int supervise(const std::vector<Rank>& ranks, const Words& program, const Signals& signals,
              const slurm::StageSettings& settings, const std::function<bool()>& start_servers) {
  Supervisor supervisor(signals, settings, slurm::node_name(ranks.front().assignment.variables));
  const auto width = std::to_string(ranks.back().number).size();
  std::map<int, Descriptor> waiting;
  for (const auto& rank : ranks) {
    const auto label = settings.label ? fmt::format("{:{}}: ", rank.number, width) : "";
    waiting[rank.number] = supervisor.start(rank, program, label);
  }
  const bool has_pmix = start_servers();
  for (const auto& [rank, pipe] : std::exchange(waiting, {})) {
    send_variables(pipe, has_pmix ? rendezvous::pmix_variables(rank) : Environment{});
  }
  return supervisor.run();
}

void guard_descendants() {
  const Signals signals;
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t inner = signals.fork_child(guard_died);
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // The child does not inherit this setting.
  if (inner == 0) return;
  const int status = signals.wait_for(inner, [&](const signalfd_siginfo& signal) {
    if (!reached_children(signal)) kill(inner, static_cast<int>(signal.ssi_signo));
  });
  kill_descendants();
  _exit(status);
}

}  // namespace yoke::launcher
