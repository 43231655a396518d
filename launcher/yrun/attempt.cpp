// One poll loop waits for the child, for signals, and for srun's standard error.
//
// A graceful stop has three stages, each with a deadline, because Slurm's daemons may not deliver a
// signal or report a task's end: USR1 lets the ranks save, TERM makes srun kill them, and KILL ends
// srun, whose helper process then gives up the job step. A second stop signal cuts the first stage
// short. A watched program gets TERM in place of USR1, which srun cannot forward, so scancel does.
//
// srun exits with 0 if it gives up on tasks of which it has heard nothing. Only its standard error
// shows that, so yrun passes that stream on and reads it. It also learns there of a lost node, and
// then kills srun, which would wait for that node's tasks.

#include "launcher/yrun/attempt.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <climits>

#include "launcher/last_line.hpp"
#include "launcher/yrun/lost_nodes.hpp"
#include "slurm/site.hpp"
#include "slurm/watch.hpp"

namespace yoke::launcher {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// One request to stop may arrive as several signals, but not seconds apart.
constexpr auto same_request = 2s;
constexpr auto time_for_srun_to_end = 5s;
constexpr auto time_for_survivors_to_end = 2s;
/// A line that is sought in srun's output is no longer than this.
constexpr std::size_t longest_line = 1024;
constexpr std::string_view srun_gave_up = "error: Timed out waiting for job step to complete";

/// Copies a pipe to standard error without ever blocking, so that a reader that has stopped cannot
/// keep yrun from its signals.
class ErrorRelay {
 public:
  explicit ErrorRelay(Descriptor source) : source_(std::move(source)) {}

  [[nodiscard]] pollfd awaited() const {
    if (pending_.empty()) return {source_.get(), POLLIN, 0};
    return {STDERR_FILENO, POLLOUT, 0};
  }
  [[nodiscard]] bool has_pending() const { return !pending_.empty(); }
  [[nodiscard]] bool saw_srun_give_up() const { return gave_up_; }
  [[nodiscard]] const std::optional<std::string>& lost_node() const { return lost_node_; }

  void say(const std::string& line) { pending_ += "yrun: " + line + '\n'; }

  void release_last_lines() { pending_ += last_lines_; }
  [[nodiscard]] std::optional<int> status_in_last_lines() const { return status_in(last_lines_); }

  /// Call it when awaited() is ready.
  void advance() {
    if (pending_.empty()) return read_more();
    // Whole lines are written, so that they do not mix with those of standard output.
    auto chunk = std::string_view(pending_).substr(0, PIPE_BUF);
    if (const auto end = chunk.rfind('\n'); end != std::string_view::npos) {
      chunk = chunk.substr(0, end + 1);
    }
    write_all(STDERR_FILENO, chunk);
    pending_.erase(0, chunk.size());
  }

 private:
  void read_more() {
    std::array<char, 65536> buffer{};
    const auto bytes = read(source_.get(), buffer.data(), buffer.size());
    if (bytes <= 0) return source_.reset();
    pending_.assign(buffer.data(), bytes);
    recent_ += pending_;
    last_lines_ += take_last_line(pending_);
    gave_up_ |= recent_.find(srun_gave_up) != std::string::npos;
    if (!lost_node_) lost_node_ = lost_node_in(recent_);
    recent_.erase(0, recent_.size() - std::min(recent_.size(), longest_line));
  }

  Descriptor source_;
  std::string pending_, recent_, last_lines_;
  bool gave_up_ = false;
  std::optional<std::string> lost_node_;
};

class Attempt {
 public:
  Attempt(const Signals& signals, const AttemptOptions& options, pid_t child, bool own_group,
          Descriptor errors)
      : signals_(signals),
        options_(options),
        child_(child),
        own_group_(own_group),
        errors_(std::move(errors)) {}

  AttemptResult run() {
    int wait_status = 0;
    while (waitpid(child_, &wait_status, WNOHANG) == 0) {
      pump(stop_signal_ == 0 && !lost_at_ ? -1 : 100);
      if (options_.ends_on_lost_node && errors_.lost_node()) abandon_lost_node();
      if (stop_signal_ != 0 && Clock::now() > deadline_) escalate();
      if (Clock::now() > next_request_ && stage_ == Stage::saving) ask_keepers();
    }
    ended_ = true;
    flush();
    int status = exit_code(wait_status);
    if (stage_ != Stage::saving && status != stopped_with_checkpoint) {
      status = 128 + stop_signal_;
    } else if (abandoned_) {
      status = 1;
    } else if (errors_.saw_srun_give_up()) {
      errors_.say("srun did not hear of every task's end, so the job step counts as failed");
      if (status == 0 || status == stopped_with_checkpoint) status = 1;
    }
    // srun's own status may be that of a task that Slurm has killed afterwards.
    if (status != 0) status = errors_.status_in_last_lines().value_or(status);
    errors_.release_last_lines();
    flush();
    return {status, interrupted_, abandoned_ || errors_.saw_srun_give_up(), errors_.lost_node()};
  }

 private:
  enum class Stage : std::uint8_t { saving, terminating, killing };

  /// Handles one round of events. Returns false if there were none.
  bool pump(int milliseconds) {
    std::array<pollfd, 2> fds{{{signals_.fd(), POLLIN, 0}, errors_.awaited()}};
    if (poll(fds.data(), fds.size(), milliseconds) <= 0) return false;
    if (fds[0].revents != 0) handle(signals_.next());
    if (fds[1].revents != 0) errors_.advance();
    return true;
  }

  /// Passes on what srun has written. After a signal, a reader that has stopped is not waited for.
  void flush() {
    while (pump(errors_.has_pending() ? 2000 : 0) || (errors_.has_pending() && !interrupted_)) {
    }
  }

  void handle(const signalfd_siginfo& signal) {
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD || number == SIGPIPE) return;
    interrupted_ = true;
    if (ended_) return;
    const bool from_slurm = is_slurmstepd(static_cast<pid_t>(signal.ssi_pid));
    const bool stops = number == SIGTERM || number == SIGHUP || number == SIGINT;
    if (options_.stop == Stop::by_usr1 && stops) {
      request_stop(number, from_slurm);
    } else if (options_.stop == Stop::by_keepers && number == SIGTERM && !from_slurm) {
      request_stop(number, false);
    } else if (options_.stop == Stop::by_keepers && from_slurm) {
      return;  // Slurm has signalled srun too.
    } else if (own_group_ || !reached_children(signal)) {
      kill(child_, number);
    }
  }

  /// Slurm repeats its TERM after a grace time, and then keeps its own deadline.
  void request_stop(int number, bool from_slurm) {
    if (stop_signal_ == 0) {
      stop_signal_ = number;
      requested_ = Clock::now();
      deadline_ = requested_ + options_.stop_timeout;
      if (options_.stop == Stop::by_keepers) return ask_keepers();
      kill(child_, SIGUSR1);
    } else if (stage_ == Stage::saving && !from_slurm && Clock::now() > requested_ + same_request) {
      terminate("got a second signal, so the job step is killed without waiting for a checkpoint");
    }
  }

  /// Asks again ever more rarely, because a task that has no keeper yet ignores the request.
  void ask_keepers() {
    const bool first = next_request_ == Clock::time_point::max();
    const bool sent = slurm::signal_step_of(child_, slurm::stop_request, current_environment());
    next_request_ = Clock::now() + std::max<Clock::duration>(Clock::now() - requested_, 2s);
    if (sent || !first) return;
    // The job is still in the queue, or Slurm does not answer.
    next_request_ = Clock::time_point::max();
    kill(child_, SIGTERM);
  }

  void abandon_lost_node() {
    if (!lost_at_) lost_at_ = Clock::now();
    if (Clock::now() < *lost_at_ + time_for_survivors_to_end) return;
    if (!std::exchange(abandoned_, true)) kill(child_, SIGKILL);
  }

  void escalate() {
    if (stage_ == Stage::saving) {
      terminate(fmt::format(
          "the job step has not ended {} s after the signal, so it is killed. If saving a "
          "checkpoint takes longer, raise --yoke-stop-timeout",
          options_.stop_timeout.count()));
    } else if (std::exchange(stage_, Stage::killing) == Stage::terminating) {
      kill(child_, SIGKILL);
    }
  }

  void terminate(const std::string& why) {
    errors_.say(why);
    stage_ = Stage::terminating;
    deadline_ = Clock::now() + time_for_srun_to_end;
    kill(child_, SIGTERM);
  }

  const Signals& signals_;
  AttemptOptions options_;
  pid_t child_;
  bool own_group_;
  ErrorRelay errors_;
  bool interrupted_ = false, ended_ = false, abandoned_ = false;
  std::optional<Clock::time_point> lost_at_;
  int stop_signal_ = 0;
  Stage stage_ = Stage::saving;
  Clock::time_point requested_, deadline_;
  Clock::time_point next_request_ = Clock::time_point::max();
};

}  // namespace

AttemptResult run_attempt(const Signals& signals, const AttemptOptions& options,
                          const std::function<void()>& exec) {
  // With its own process group, srun does not directly get the signals sent to yrun's group.
  const bool own_group = options.stop != Stop::as_it_comes && isatty(STDIN_FILENO) == 0;
  Pipe errors;
  const pid_t child = signals.fork_child(options.under_slurm ? SIGTERM : SIGKILL);
  if (child == 0) {
    if (own_group) setpgid(0, 0);
    if (options.under_slurm) dup2(errors.writer.get(), STDERR_FILENO);
    exec();
  }
  errors.writer.reset();
  return Attempt(signals, options, child, own_group, std::move(errors.reader)).run();
}

}  // namespace yoke::launcher
