#include "runtime/health/monitor.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <utility>

#include "runtime/health/stop_signals.hpp"
#include "topology/process.hpp"
#include "yoke/communicator.hpp"

namespace yoke::health {
namespace {

using namespace std::chrono_literals;

constexpr auto beat_period = 250ms;
constexpr auto tick = 20ms;

}  // namespace

Monitor::Monitor(Setup setup, Pulse& pulse) : setup_(std::move(setup)), pulse_(pulse), stall_(pulse.timeout) {
  const auto size = static_cast<int>(setup_.names.size());
  for (const int rank : {(setup_.rank + size - 1) % size, (setup_.rank + 1) % size}) {
    if (!setup_.transport || rank == setup_.rank || (!neighbours_.empty() && size == 2)) continue;
    neighbours_.push_back({rank, Patience(pulse.timeout), {.rank = rank}});
  }
  thread_ = std::thread([this] { watch(); });
}

Monitor::~Monitor() {
  const Wait wait(pulse_);
  leaving_ = true;
  thread_.join();
  if (setup_.transport) setup_.transport->abandon();  // a receive is always posted
}

void Monitor::fail(const std::string& what, bool may_be_an_echo) {
  ++pulse_.waiters;
  {
    // When all ranks meet the same fault, the first to speak silences the rest.
    const std::lock_guard lock(fault_mutex_);
    const auto turn = neighbours_.empty() ? 0ms : std::min(setup_.rank, 10) * 100ms + (may_be_an_echo ? 1s : 0s);
    if (fault_.empty()) std::tie(fault_, fault_due_) = std::pair("failed: " + what, Clock::now() + turn);
  }
  for (;;) pause();
}

Monitor::Beat Monitor::own_beat(State state) const {
  Beat beat{setup_.rank, state, news_, pulse_.step, {}};
  std::string_view(pulse_.activity.load()).copy(beat.activity.data(), beat.activity.size() - 1);
  return beat;
}

void Monitor::send(State state) {
  outgoing_.remove_if([](const Outgoing& message) { return message.transfer.done; });
  // Beats for a frozen neighbour do not pile up.
  if (outgoing_.size() > 64 && state == State::running) return;
  for (const auto& neighbour : neighbours_) {
    if (setup_.transport->has_lost(neighbour.rank)) continue;
    auto& message = outgoing_.emplace_back(Outgoing{own_beat(state), {}});
    setup_.transport->send(neighbour.rank, 0, &message.beat, sizeof message.beat, message.transfer);
  }
}

/// Takes in what has arrived. Returns whether it held news.
bool Monitor::listen() {
  if (neighbours_.empty()) return false;
  const auto known = news_;
  while (setup_.transport->progress() || receiving_.done) {
    if (!receiving_.done) continue;
    for (auto& neighbour : neighbours_) {
      if (receiving_.received != sizeof incoming_ || neighbour.rank != incoming_.rank) continue;
      neighbour.last = incoming_;
      ++neighbour.beats;
      news_ = std::max(news_, incoming_.news);
    }
    setup_.transport->receive(0, &incoming_, sizeof incoming_, receiving_);
  }
  if (news_ != known) ++pulse_.others;
  return news_ != known;
}

void Monitor::judge(Neighbour& neighbour) {
  if (neighbour.last.state == State::failed) exit();
  // The next rank after a culprit names it. The one before speaks only if that verdict does not come round.
  const bool first_to_speak = &neighbour == neighbours_.data();
  if (neighbour.last.state == State::leaving) {
    // It has finished all its collectives, so none that this rank is in can take long.
    const bool waiting = pulse_.waiters > 0 && !leaving_;
    if (first_to_speak && deserted_.exhausted(waiting ? pulse_.own.load() : ++ticks_not_waiting_)) {
      end_job(neighbour.last, "has left while the others still need it");
    }
    return;
  }
  if (!neighbour.lost_at && setup_.transport->has_lost(neighbour.rank)) neighbour.lost_at = Clock::now();
  // If it was never heard, the link may be at fault and the rank alive; unless the launcher is ending the step at once.
  const bool trusted = neighbour.beats > 0 || (last_stop_signal() == SIGTERM && Clock::now() < started_ + 5s);
  // Its farewell may still be on the way.
  if (neighbour.lost_at && trusted && Clock::now() > *neighbour.lost_at + (first_to_speak ? 100ms : 1500ms)) {
    end_job(neighbour.last, "has died or lost its connection");
  }
  if (neighbour.silence.exhausted(neighbour.beats) && neighbour.beats > 0) {
    if (!first_to_speak) linger(1500ms);
    if (neighbours_.front().last.state == State::failed) exit();
    end_job(neighbour.last, fmt::format("is frozen or cut off: nothing heard for {} s", pulse_.timeout.count()));
  }
}

void Monitor::judge_self() {
  std::unique_lock lock(fault_mutex_);
  if (!fault_.empty() && Clock::now() >= fault_due_) end_job(own_beat(State::failed), fault_);
  lock.unlock();
  if (pulse_.waiters > 0) {
    ++ticks_waiting_;
  } else if (!pulse_.supervised) {
    ++pulse_.own;
  }
  if (stall_.exhausted(pulse_.own + ticks_waiting_)) {
    end_job(own_beat(State::failed), fmt::format("is stuck: no progress for {} s", pulse_.timeout.count()));
  }
}

bool Monitor::may_leave(Clock::time_point since) const {
  // The others may be in a collective of their own that needs this rank. Only its exit can then end the step.
  if (!pulse_.supervised && Clock::now() > since + 2s) return true;
  return std::all_of(neighbours_.begin(), neighbours_.end(), [&](const Neighbour& neighbour) {
    const bool unreachable = neighbour.beats == 0 && Clock::now() > started_ + 1s;
    return neighbour.last.state == State::leaving || neighbour.lost_at || unreachable;
  });
}

void Monitor::watch() {
  try {
    if (!neighbours_.empty()) setup_.transport->receive(0, &incoming_, sizeof incoming_, receiving_);
    send(State::running);
  } catch (const CommunicationError& error) {
    if (setup_.rank == 0) {
      say(fmt::format("warning: no heartbeats, so a failed rank may not be named: {}", error.what()));
    }
    neighbours_.clear();
  }
  std::uint64_t reported = 0;
  bool said_farewell = false;
  auto last_running = Clock::now();
  for (auto next_beat = Clock::now();;) {
    // A rank that only waits passes news on at once, so that it gets round a large ring in time.
    const bool heard_news = listen() && pulse_.own == reported;
    const bool leaving = leaving_;
    if (heard_news || leaving != said_farewell || Clock::now() >= next_beat) {
      if (const std::uint64_t own = pulse_.own; std::exchange(reported, own) != own) ++news_;
      send(leaving ? State::leaving : State::running);
      said_farewell = leaving;
      next_beat = Clock::now() + beat_period;
    }
    if (!said_farewell) last_running = Clock::now();
    if (said_farewell && may_leave(last_running)) return linger(neighbours_.empty() ? 0ms : 2ms);
    for (auto& neighbour : neighbours_) judge(neighbour);
    judge_self();
    neighbours_.empty() ? std::this_thread::sleep_for(tick) : setup_.transport->sleep(tick);
  }
}

void Monitor::linger(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end; std::this_thread::sleep_for(1ms)) listen();
}

void Monitor::end_job(const Beat& culprit, const std::string& what) {
  say(fmt::format("{}, in {} after step {}, {}", setup_.names[culprit.rank], culprit.activity.data(), culprit.step,
                  what));
  exit();
}

void Monitor::exit() {
  send(State::failed);
  auto cleanup = std::packaged_task<void()>(setup_.before_exit);
  const auto cleaned = cleanup.get_future();
  std::thread(std::move(cleanup)).detach();
  // So that neighbours hear the verdict before they see this process die.
  linger(neighbours_.empty() ? 0ms : 200ms);
  cleaned.wait_for(2s);
  _exit(1);
}

}  // namespace yoke::health
