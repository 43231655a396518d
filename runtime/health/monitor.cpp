// The ranks form a ring, and each sends heartbeats to its two neighbours. Every tick, the thread
// takes in what has arrived, sends a heartbeat if one is due, and checks its neighbours and itself:
//
// - A rank that dies, freezes or leaves early is named by the next rank.
// - A rank that throws, or makes no progress while it is not waiting for others, names itself.
//
// Whoever has named a rank sends State::failed. That travels round the ring, and every process that
// hears it exits in silence with status 1.
//
// Caveats: the ranks have no other channel once one has failed, so a rank that would only repeat
// another's finding holds back for a moment, and speaks if no State::failed has come by then.

#include "runtime/health/monitor.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <utility>

#include "base/lost_contact.hpp"
#include "base/process.hpp"
#include "runtime/health/stop_signals.hpp"
#include "yoke/communicator.hpp"

namespace yoke::health {
namespace {

using namespace std::chrono_literals;

constexpr auto beat_period = 250ms;
constexpr auto tick = 20ms;

}  // namespace

Monitor::Monitor(Setup setup, comm::ProgressCounters& counters)
    : setup_(std::move(setup)), counters_(counters), self_(counters.timeout) {
  const auto size = static_cast<int>(setup_.names.size());
  for (const int rank : {(setup_.rank + size - 1) % size, (setup_.rank + 1) % size}) {
    if (!setup_.transport || rank == setup_.rank || (!neighbours_.empty() && size == 2)) continue;
    neighbours_.push_back({rank, FailureDetector(setup_.silence), {.rank = rank}});
  }
  thread_ = std::thread([this] { watch(); });
}

Monitor::~Monitor() {
  const comm::CollectiveWait wait(counters_);
  leaving_ = true;
  thread_.join();
  if (setup_.transport) setup_.transport->abandon();  // A receive is always posted.
}

void Monitor::fail(const std::string& what, bool may_be_an_echo) {
  ++counters_.waiters;
  {
    // When all ranks meet the same fault, the first to speak silences the rest.
    const std::lock_guard lock(fault_mutex_);
    auto turn = std::min(setup_.rank, 10) * 100ms;
    if (may_be_an_echo) turn += 1s;
    if (neighbours_.empty()) turn = 0ms;
    if (fault_.empty()) {
      fault_ = "failed: " + what;
      fault_due_ = Clock::now() + turn;
    }
  }
  for (;;) pause();
}

Monitor::Heartbeat Monitor::own_beat(State state) const {
  return {setup_.rank, state, job_progress_, counters_.activity()};
}

void Monitor::send(State state) {
  outgoing_.remove_if([](const Outgoing& message) { return message.transfer.done; });
  // Heartbeats for a frozen neighbour must not pile up.
  if (outgoing_.size() > 64 && state == State::running) return;
  for (const auto& neighbour : neighbours_) {
    if (setup_.transport->has_lost(neighbour.rank)) continue;
    auto& message = outgoing_.emplace_back(Outgoing{own_beat(state), {}});
    setup_.transport->send(neighbour.rank, 0, &message.beat, sizeof message.beat, message.transfer);
  }
}

/// Takes in what has arrived. Returns whether it showed that another rank has made progress.
bool Monitor::listen() {
  if (neighbours_.empty()) return false;
  const auto known = job_progress_;
  while (setup_.transport->progress() || receiving_.done) {
    if (!receiving_.done) continue;
    for (auto& neighbour : neighbours_) {
      if (receiving_.received != sizeof incoming_ || neighbour.rank != incoming_.rank) continue;
      neighbour.last = incoming_;
      neighbour.detector.hear({});
      job_progress_ = std::max(job_progress_, incoming_.job_progress);
    }
    setup_.transport->receive(0, &incoming_, sizeof incoming_, receiving_);
  }
  if (job_progress_ != known) ++counters_.others;
  return job_progress_ != known;
}

void Monitor::check_neighbour(Neighbour& neighbour) {
  if (neighbour.last.state == State::failed) exit();
  // The next rank after a culprit names it. The one before speaks only if that verdict does not
  // come round.
  const bool first_to_speak = &neighbour == neighbours_.data();
  if (neighbour.last.state == State::leaving) {
    // The neighbour has finished all its collectives, so none that this rank is in can take long.
    const bool waiting = counters_.waiters > 0 && !leaving_;
    if (first_to_speak &&
        deserted_.exhausted(waiting ? counters_.own.load() : ++ticks_not_waiting_)) {
      end_job(neighbour.last, "has left while the others still need it");
    }
    return;
  }
  if (!neighbour.lost_at && setup_.transport->has_lost(neighbour.rank)) {
    neighbour.lost_at = Clock::now();
  }
  // If the neighbour was never heard, it may be alive behind a bad link. That is unlikely only if
  // the launcher has begun to end the job step.
  const bool trusted = neighbour.detector.was_heard() ||
                       (last_stop_signal() == SIGTERM && Clock::now() < started_ + 5s);
  // Its last heartbeat may still be on the way, and say that it left in good order.
  if (neighbour.lost_at && trusted &&
      Clock::now() > *neighbour.lost_at + (first_to_speak ? 100ms : 1500ms)) {
    end_job(neighbour.last, has_died);
  }
  if (neighbour.detector.check() == FailureDetector::Finding::frozen) {
    if (!first_to_speak) listen_for(1500ms);
    if (neighbours_.front().last.state == State::failed) exit();
    end_job(neighbour.last,
            fmt::format("{}: nothing heard for {} s", is_cut_off, setup_.silence.count()));
  }
}

void Monitor::check_self() {
  std::unique_lock lock(fault_mutex_);
  if (!fault_.empty() && Clock::now() >= fault_due_) end_job(own_beat(State::failed), fault_);
  lock.unlock();
  const bool waiting = counters_.waiters > 0;
  if (!waiting && !counters_.supervised) ++counters_.own;
  const FailureDetector::Beat beat{counters_.own, waiting};
  if (std::exchange(last_own_beat_, beat) != beat || waiting) {
    stall_observer_.reset();
  } else if (!stall_observer_) {
    stall_observer_.emplace();
  } else if (stall_observer_->is_held_up(counters_.timeout)) {
    // This moves the other ranks' deadlines too, and keeps the observer.
    ++counters_.own;
    ++last_own_beat_.progress;
    return;
  }
  self_.hear(beat);
  if (self_.check() == FailureDetector::Finding::stalled && stall_observer_) {
    end_job(own_beat(State::failed), stall_observer_->describe(counters_.timeout));
  }
}

bool Monitor::may_leave(Clock::time_point since) const {
  // The others may be in a collective of their own that needs this rank. Only its exit can then end
  // the job step.
  if (!counters_.supervised && Clock::now() > since + 2s) return true;
  return std::all_of(neighbours_.begin(), neighbours_.end(), [&](const Neighbour& neighbour) {
    const bool unreachable = !neighbour.detector.was_heard() && Clock::now() > started_ + 1s;
    return neighbour.last.state == State::leaving || neighbour.lost_at || unreachable;
  });
}

void Monitor::watch() {
  try {
    if (!neighbours_.empty()) {
      setup_.transport->receive(0, &incoming_, sizeof incoming_, receiving_);
    }
    send(State::running);
  } catch (const CommunicationError& error) {
    if (setup_.rank == 0) {
      say(fmt::format("warning: no heartbeats, so a failed rank may not be named: {}",
                      error.what()));
    }
    neighbours_.clear();
  }
  std::uint64_t reported = 0;
  bool said_leaving = false;
  auto last_running = Clock::now();
  for (auto next_beat = Clock::now();;) {
    // A rank that only waits passes progress on at once, to get it round a large ring in time.
    const bool heard_progress = listen() && counters_.own == reported;
    const bool leaving = leaving_;
    if (heard_progress || leaving != said_leaving || Clock::now() >= next_beat) {
      if (const std::uint64_t own = counters_.own; std::exchange(reported, own) != own) {
        ++job_progress_;
      }
      send(leaving ? State::leaving : State::running);
      said_leaving = leaving;
      next_beat = Clock::now() + beat_period;
    }
    if (!said_leaving) last_running = Clock::now();
    if (said_leaving && may_leave(last_running)) return listen_for(neighbours_.empty() ? 0ms : 2ms);
    for (auto& neighbour : neighbours_) check_neighbour(neighbour);
    check_self();
    if (neighbours_.empty()) {
      std::this_thread::sleep_for(tick);
    } else {
      setup_.transport->sleep(tick);
    }
  }
}

void Monitor::listen_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end; std::this_thread::sleep_for(1ms)) {
    listen();
  }
}

void Monitor::end_job(const Heartbeat& culprit, const std::string& what) {
  say(fmt::format("{}, in {} after step {}, {}", setup_.names[culprit.rank],
                  culprit.activity.name.data(), culprit.activity.step, what));
  exit();
}

void Monitor::exit() {
  send(State::failed);
  auto cleanup = std::packaged_task<void()>(setup_.before_exit);
  const auto cleaned = cleanup.get_future();
  std::thread(std::move(cleanup)).detach();
  // The neighbours must hear of the failure before they see this process die.
  listen_for(neighbours_.empty() ? 0ms : 200ms);
  cleaned.wait_for(2s);
  _exit(1);
}

}  // namespace yoke::health
