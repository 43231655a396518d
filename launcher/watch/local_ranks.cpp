// A keeper is known by the job step's key. A hook has no key, so that a script cannot leak it, and
// is known by its descent from a rank's process. The kernel vouches that both belong to this user.

#include "launcher/watch/local_ranks.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>

#include "base/text.hpp"
#include "launcher/signals.hpp"
#include "launcher/watch/stacks.hpp"
#include "slurm/watch.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;

/// A hook that has been silent for so long cannot get the GIL.
constexpr auto time_for_hook = 1200ms;

std::string count_of_oom_kills() {
  const auto counters = read_file("/proc/vmstat").value_or("");
  const auto start = counters.find("\noom_kill ");
  if (start == std::string::npos) return "";
  return counters.substr(start, counters.find('\n', start + 1) - start);
}

/// Returns whether a process is stopped, or the only child for which it waits, as a wrapper does.
bool is_stopped(pid_t process, bool may_be_wrapper) {
  const char state = launcher::state_of(process);
  if (state == 'T') return true;
  if (!may_be_wrapper || state != 'S') return false;
  const auto children =
      words(read_file(fmt::format("/proc/{0}/task/{0}/children", process)).value_or(""));
  return children.size() == 1 && is_stopped(std::stoi(children[0]), true);
}

}  // namespace

LocalRanks::LocalRanks(const Place& place)
    : place_(place),
      listener_(slurm::listen_as_watcher(place.socket_name)),
      oom_kills_(count_of_oom_kills()) {}

void LocalRanks::add_awaited(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN, 0});
  for (const auto& caller : callers_) descriptors.push_back(caller.link.awaited());
  for (const auto& [number, rank] : ranks_) {
    descriptors.push_back(rank.keeper.awaited());
    descriptors.push_back(rank.hook.link.awaited());
  }
}

void LocalRanks::add(int number, const char* key, Json value) {
  updates_.push_back({{"rank", number}, {key, std::move(value)}});
}

void LocalRanks::add_beats(Json beats) {
  updates_.push_back({{"node", place_.node}, {"beats", std::move(beats)}});
}

void LocalRanks::receive() {
  while (Descriptor accepted{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const pid_t peer = slurm::own_peer(accepted);
    if (peer != 0) callers_.push_back({Link(std::move(accepted)), peer, {}, Clock::now() + 10s});
  }
  callers_.remove_if([&](Caller& caller) {
    return identify(caller) || !caller.link || Clock::now() > caller.deadline;
  });
  for (auto& [number, rank] : ranks_) {
    const bool was_hooked = static_cast<bool>(rank.hook.link);
    for (const auto& line : rank.hook.link.receive()) hear_hook(number, rank, line);
    if (was_hooked && !rank.hook.link) rank.keeper.send({{"hooked", 0}});
    for (const auto& line : rank.keeper.receive()) hear_keeper(number, rank, line);
    // A keeper's death kills its rank.
    if (!rank.keeper && !std::exchange(rank.ended, true)) {
      add(number, "exit", Exit{SIGKILL, killer_has_struck()});
    }
    if (rank.asked) advance_snapshot(number, rank);
  }
}

/// Returns whether the caller has been dealt with. A hook may call before its keeper has.
bool LocalRanks::identify(Caller& caller) {
  std::ranges::move(caller.link.receive(), std::back_inserter(caller.lines));
  if (caller.lines.empty()) return false;
  const auto first = Json::parse(caller.lines[0], nullptr, false);
  if (!first.is_object()) return true;
  if (first.contains("key")) {
    if (first["key"] != place_.key) return true;
    const int number = first["rank"];
    auto& rank = ranks_[number] = {std::move(caller.link), first["process"]};
    add(number, "member", first["member"]);
    for (const auto& line : caller.lines) hear_keeper(number, rank, line);
    return true;
  }
  for (pid_t process = caller.process; process > 1; process = parent_of(process).value_or(0)) {
    for (auto& [number, rank] : ranks_) {
      if (rank.process != process || rank.ended) continue;
      if (first.contains("thread")) {
        if (rank.hook.link) return true;  // A rank has one training process at a time.
        rank.hook = {std::move(caller.link), caller.process, first["thread"], first["main_thread"],
                     first["signal"]};
        retract_exception(number, rank);
        rank.beat = {};
        rank.running_before = -1;
        rank.keeper.send({{"hooked", caller.process}});
        if (!place_.settings.out.empty()) rank.hook.link.send("count");
      }
      if (first.contains("exception") && caller.process != rank.hook.process) {
        rank.raiser = caller.process;
        rank.raiser_seen = Clock::now();
      }
      for (const auto& line : caller.lines) hear_hook(number, rank, line);
      return true;
    }
  }
  return false;
}

void LocalRanks::hear_keeper(int number, Rank& rank, const std::string& line) {
  const auto message = Json::parse(line);
  if (message.contains("signalled")) add(number, "signalled", message["signalled"]);
  if (!message.contains("exit")) return;
  rank.ended = true;
  Exit exit = message["exit"];
  exit.out_of_memory = killer_has_struck();
  add_beats(Json::array({packed(number, rank.beat)}));
  add(number, "exit", exit);
}

void LocalRanks::hear_hook(int number, Rank& rank, const std::string& line) {
  const auto message = Json::parse(line, nullptr, false);
  if (!message.is_object()) {
    rank.hook.dump += line + '\n';
    return;
  }
  rank.hook.heard = Clock::now();
  for (const char* key : {"exception", "dismiss"}) {
    if (message.contains(key)) add(number, key, message[key]);
  }
  if (message.contains("snapshot") && rank.asked) add_snapshot(number, rank, message["snapshot"]);
  if (!message.contains("beat")) return;

  const auto before = std::exchange(rank.beat, message["beat"].get<Beat>());
  rank.beat.running = before.running;
  rank.beat.queued = before.queued;
  double running = 0;
  double queued = 0;
  if (rank.beat.progress == before.progress ||
      !(std::ifstream(fmt::format("/proc/{}/schedstat", rank.hook.process)) >> running >> queued)) {
    return;
  }
  if (rank.running_before < 0) {
    rank.running_before = running;
    rank.queued_before = queued;
  }
  rank.beat.running = (running - rank.running_before) / 1e9;
  rank.beat.queued = (queued - rank.queued_before) / 1e9;
}

void LocalRanks::beat() {
  killer_has_struck();
  auto beats = Json::array();
  for (auto& [number, rank] : ranks_) {
    if (rank.ended) {
      rank.keeper.send(Order{});
      continue;
    }
    // A rank that outlives a failed helper has not failed.
    if (rank.raiser != 0 && parent_of(rank.raiser)) rank.raiser_seen = Clock::now();
    if (rank.raiser != 0 && Clock::now() > rank.raiser_seen + 1s) retract_exception(number, rank);
    const bool hooked = static_cast<bool>(rank.hook.link);
    if (is_stopped(rank.process, !hooked) || (hooked && is_stopped(rank.hook.process, false))) {
      continue;
    }
    // PyTorch lets go of the GIL while it waits for other ranks.
    if (Clock::now() > rank.hook.heard + 2 * time_for_hook) rank.beat.waiting = false;
    beats.push_back(packed(number, rank.beat));
  }
  add_beats(std::move(beats));
}

void LocalRanks::retract_exception(int number, Rank& rank) {
  rank.raiser = 0;
  add(number, "exception", nullptr);
}

void LocalRanks::pass_on(const Order& order) {
  for (auto& [number, rank] : ranks_) {
    if (order.kind != Order::Kind::snapshot) {
      rank.keeper.send(order);
    } else if (!rank.ended) {
      rank.asked = Clock::now();
      rank.dumping = false;
      rank.hook.link.send("snapshot");
      advance_snapshot(number, rank);
    }
  }
}

/// If the hook does not answer, faulthandler writes the stacks, for which it needs no GIL.
void LocalRanks::advance_snapshot(int number, Rank& rank) {
  auto& hook = rank.hook;
  if (!hook.link || is_stopped(hook.process, false)) return add_snapshot(number, rank, {});
  if (!rank.dumping) {
    if (Clock::now() < hook.heard + time_for_hook) return;
    rank.dumping = true;
    rank.asked = Clock::now();
    hook.dump.clear();
    syscall(SYS_tgkill, hook.process, hook.thread, hook.signal);
  } else if (Clock::now() > *rank.asked + 200ms) {
    auto snapshot = parse_dump(hook.dump, hook.main_thread);
    snapshot.holds_gil = !snapshot.stack.empty();
    add_snapshot(number, rank, snapshot);
  }
}

void LocalRanks::add_snapshot(int number, Rank& rank, Snapshot snapshot) {
  snapshot.in_kernel = launcher::state_of(rank.hook.link ? rank.hook.process : rank.process) == 'D';
  rank.asked.reset();
  add(number, "snapshot", snapshot);
}

/// Returns whether the node's out-of-memory killer has ended a process in the last seconds. The
/// kernel's count includes the kills within a cgroup.
bool LocalRanks::killer_has_struck() {
  const auto count = count_of_oom_kills();
  if (std::exchange(oom_kills_, count) != count) last_oom_kill_ = Clock::now();
  return last_oom_kill_ && Clock::now() < *last_oom_kill_ + 10s;
}

}  // namespace yoke::watch
