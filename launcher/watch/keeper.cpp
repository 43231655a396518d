// A keeper is the task that Slurm sees. It tells the node's watcher how its rank has ended, and
// signals the rank's processes when it is ordered to.
//
// If the rank has failed, the keeper waits for its release, because its exit would make Slurm kill
// the job step before the first failure is known. The watcher's parent waits in any case, because
// Slurm kills what is left on a node once its tasks have ended. Neither waits for a watcher that
// has fallen silent.
//
// Signals are not forwarded. Slurm, a terminal and a fan-out all signal the rank's processes too.

#include "launcher/watch/keeper.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <optional>

#include "launcher/signals.hpp"
#include "launcher/watch/link.hpp"
#include "launcher/watch/messages.hpp"
#include "runtime/health/failure_detector.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"
#include "topology/indexes.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;

constexpr auto time_for_watcher = 10s;

Member member_at(const Place& place) {
  const auto& variables = place.environment;
  const auto cpus = [&](const char* name) {
    return topology::parse_indexes(value_of(variables, name));
  };
  auto gpu = value_of(variables, "YOKE_GPU");
  if (gpu.empty()) gpu = value_of(variables, "YOKE_GPU_UUID");
  return {place.node, slurm::node_name(variables), gpu, cpus("YOKE_CPUS"), cpus("YOKE_SPARE_CPUS")};
}

Descriptor keeper_signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGCHLD, SIGTERM, SIGHUP, SIGINT, slurm::stop_request}) {
    sigaddset(&set, signal);
  }
  return Descriptor(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
}

class Keeper {
 public:
  Keeper(const Place& place, pid_t rank, pid_t watcher)
      : place_(place), rank_(rank), watcher_(watcher), hosts_watcher_(watcher != 0) {}

  [[noreturn]] void run() {
    for (;;) {
      if (state_ == State::connecting) connect();
      auto pause = 1000ms;
      if (state_ == State::connecting) pause = 10ms;
      if (wait_status_ && !reported_) pause = 50ms;
      wait_for({{signals_.get(), POLLIN, 0}, link_.awaited()}, Clock::now() + pause);
      for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) > 0;) {
        handle(signal);
      }
      for (const auto& line : link_.receive()) obey(Json::parse(line));
      if (state_ == State::watched && !link_) state_ = State::alone;
      // Only the watcher would say when the number of any process but the rank is free again.
      if (state_ == State::alone && (hooked_ != rank_ || wait_status_)) hooked_ = 0;
      if (wait_status_) leave_if_free();
    }
  }

 private:
  enum class State : std::uint8_t { connecting, watched, alone };

  void connect() {
    link_ = Link(slurm::connect_to_watcher(place_.socket_name));
    if (link_) {
      state_ = State::watched;
      link_.send({{"key", place_.key},
                  {"rank", place_.rank},
                  {"process", rank_},
                  {"member", member_at(place_)}});
    } else if (Clock::now() > started_ + (wait_status_ ? 2s : 30s)) {
      state_ = State::alone;
    }
  }

  void handle(const signalfd_siginfo& signal) {
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD) return reap();
    const auto sender = static_cast<pid_t>(signal.ssi_pid);
    // yrun repeats its request, which Slurm may have dropped. A fan-out sends TERM only to keepers.
    if (number == slurm::stop_request) {
      if (!launcher::is_slurmstepd(sender) || stopping_) return;
      terminate_rank();
    } else if (number == SIGTERM && sender == getppid() && !under_slurmstepd_) {
      terminate_rank();
    }
    stopping_ |= number != SIGINT;
    link_.send({{"signalled", number == slurm::stop_request ? SIGTERM : number}});
  }

  void reap() {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == rank_) wait_status_ = status;
      if (ended != watcher_) continue;
      watcher_ = 0;
      // The parent of any other node's watcher gives the warning.
      if (WIFSIGNALED(status) && place_.node == 0) {
        say("warning: the job step is no longer watched: the watcher on " + place_.nodes[0] +
            " has died");
      }
      if (state_ == State::connecting) state_ = State::alone;
    }
  }

  void obey(const Json& message) {
    watcher_health_.hear({});
    if (message.contains("hooked")) {
      hooked_ = message["hooked"];
      return;
    }
    const Order order = message;
    if (order.kind == Order::Kind::terminate) terminate_rank();
    if (order.kind == Order::Kind::kill) {
      for (const pid_t process : processes()) kill(process, SIGKILL);
    }
    if (order.kind == Order::Kind::release) leave_as_ordered(order);
  }

  /// Returns the rank's living processes. The hooked one is an orphan if its wrapper has ended.
  [[nodiscard]] std::vector<pid_t> processes() const {
    std::vector<pid_t> found;
    for (const pid_t top : {wait_status_ ? 0 : rank_, hooked_}) {
      if (top == 0 || !parent_of(top) || std::ranges::count(found, top) > 0) continue;
      found.push_back(top);
      std::ranges::copy(launcher::descendants(top), std::back_inserter(found));
    }
    return found;
  }

  /// Spares the children of the training process. If a data loader's worker dies, PyTorch raises an
  /// exception in the middle of the script's own handler.
  void terminate_rank() {
    stopping_ = true;
    const auto spared = hooked_ == 0 ? std::vector<pid_t>{} : launcher::descendants(hooked_);
    for (const pid_t process : processes()) {
      if (std::ranges::count(spared, process) == 0) kill(process, SIGTERM);
      kill(process, SIGCONT);  // A stopped process would not act on TERM.
    }
  }

  void leave_if_free() {
    // A wrapper that TERM has ended may leave the training process behind, still saving.
    if (state_ == State::connecting || (stopping_ && hooked_ != 0 && parent_of(hooked_))) return;
    if (!std::exchange(reported_, true)) link_.send({{"exit", Exit{*wait_status_}}});
    const bool needed = *wait_status_ != 0 || hosts_watcher_;
    // A dismissed watcher may still have a warning to print.
    const bool attended = state_ == State::watched || watcher_ != 0;
    watcher_health_.check();
    if (!needed || !attended || watcher_health_.silent_for() > time_for_watcher)
      exit_like(*wait_status_);
  }

  [[noreturn]] void leave_as_ordered(const Order& order) const {
    if (order.culprit != place_.rank && order.culprit != Order::all_ranks) _exit(0);
    // srun names a task's signal. A fan-out would only repeat what the watch has said.
    if (under_slurmstepd_ && wait_status_ && exit_code(*wait_status_) == order.status) {
      exit_like(*wait_status_);
    }
    _exit(order.status);
  }

  const Place& place_;
  const pid_t rank_;
  pid_t watcher_;
  pid_t hooked_ = 0;  ///< This process of the rank has imported torch.
  const bool hosts_watcher_;
  const bool under_slurmstepd_ = launcher::is_slurmstepd(getppid());
  const Descriptor signals_ = keeper_signals();
  const Clock::time_point started_ = Clock::now();
  State state_ = State::connecting;
  Link link_;
  std::optional<int> wait_status_;
  bool stopping_ = false, reported_ = false;
  health::FailureDetector watcher_health_{time_for_watcher};
};

}  // namespace

void keep(const Place& place, pid_t rank, pid_t watcher) { Keeper(place, rank, watcher).run(); }

void exit_like(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    prctl(PR_SET_DUMPABLE, 0);  // The rank's core file must not be overwritten.
    const int signal = WTERMSIG(wait_status);
    (void)std::signal(signal, SIG_DFL);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
    (void)std::raise(signal);
  }
  _exit(exit_code(wait_status));
}

}  // namespace yoke::watch
