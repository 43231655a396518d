// While the job step runs, a failure detector judges each rank's heartbeats. If one finds a rank
// frozen or held up, or there is a new straggler, all ranks are asked for a snapshot, and the
// answers are explained. The job step then goes on, unless --yoke-timeout has passed.
//
// After a failure or a timeout, the ranks that remain get TERM, and KILL after a grace time. Then
// the last line is printed, and the keepers are released. Until then Slurm has seen no task fail.
//
// Caveats:
// - Ranks that all got TERM may be saving, so one that exits first does not end the others.
// - If the job step was not meant to end at a failure, the watch names the rank and withdraws.

#include "launcher/watch/coordinator.hpp"

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "launcher/last_line.hpp"
#include "launcher/watch/failure.hpp"
#include "slurm/background.hpp"
#include "slurm/site.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;
using Finding = health::FailureDetector::Finding;

/// This delay lets ranks that fail together exit by themselves.
constexpr auto time_before_term = 1s;
/// A rank that has broken the others' collectives may need so long to show its own exception.
constexpr auto time_after_echo = 5s;
constexpr auto default_grace = 5s;
constexpr auto time_for_snapshots = 3s;

/// Returns the time between TERM and KILL that the site gives its jobs.
Clock::duration ask_kill_wait(const Environment& environment) {
  const auto value = words(slurm::config_value(slurm::ask_config(environment), "KillWait"));
  const auto seconds = value.empty() ? std::nullopt : to_count(value[0]);
  return seconds ? std::chrono::seconds(*seconds) : default_grace;
}

}  // namespace

/// Heartbeats may be over a second apart.
Clock::duration stall_limit(const slurm::StageSettings& settings) {
  const int least =
      settings.timeout > 0 ? std::min(settings.stall, settings.timeout) : settings.stall;
  return std::chrono::seconds(std::max(least, 2));
}

bool has_waited_enough_to_join(Clock::time_point started,
                               std::optional<Clock::time_point> first_exit) {
  return Clock::now() > started + 60s || (first_exit && Clock::now() > *first_exit + 3s);
}

Coordinator::Coordinator(const Place& place)
    : place_(place),
      ranks_(place.size),
      rank_detectors_(place.size, health::FailureDetector(stall_limit(place.settings))),
      node_detectors_(place.nodes.size(), health::FailureDetector(stall_limit(place.settings))),
      stragglers_(place.size),
      record_(place) {}

std::vector<Order> Coordinator::advance(const Json& updates) {
  for (const auto& update : updates) {
    if (phase_ != Phase::over) apply(update);
  }
  if (phase_ == Phase::running && joined_ < place_.size) {
    if (has_waited_enough_to_join(started_, first_exit_)) {
      const auto absent = std::ranges::find_if(ranks_, [](auto& rank) { return !rank.member; });
      dismiss(fmt::format("rank {} has not reached {} in time, as behind a firewall",
                          absent - ranks_.begin(), place_.nodes[0]));
    }
  } else if (phase_ != Phase::over) {
    if (phase_ == Phase::running && Clock::now() >= next_look_) {
      next_look_ = Clock::now() + beat_period * 9 / 10;
      look_for_hangs();
      look_for_stragglers();
    }
    if (phase_ == Phase::running && asked_at_) use_snapshots();
    consider_ending();
  }
  return std::exchange(orders_, {});
}

void Coordinator::apply(const Json& update) {
  if (update.contains("dismiss")) {
    return dismiss(update["dismiss"].is_string() ? update["dismiss"].get<std::string>() : "");
  }
  if (update.contains("node")) return hear_node(update["node"], update.at("beats"));
  const int number = update.at("rank");
  auto& rank = ranks_.at(number);
  if (update.contains("member")) {
    rank.member = update["member"].get<Member>();
    rank_detectors_[number].hear({});
    ++joined_;
  } else if (update.contains("snapshot")) {
    rank.snapshot = update["snapshot"].get<Snapshot>();
  } else if (update.contains("exception")) {
    if (rank.stopped_by_watch) return;
    if (update["exception"].is_null()) {
      rank.exception.reset();
      rank.failure_order = 0;
      return;
    }
    rank.exception = update["exception"].get<Exception>();
    mark_failure(rank);
  } else if (update.contains("signalled")) {
    // One request to stop may arrive as several signals, but not seconds apart.
    hurried_ |= rank.stop_signal != 0 && Clock::now() > *signalled_at_ + 2s;
    rank.stop_signal = update["signalled"];
    hurried_ |= rank.stop_signal == SIGINT;
    if (!signalled_at_) signalled_at_ = Clock::now();
  } else if (update.contains("exit")) {
    rank.exit = update["exit"].get<Exit>();
    ++exited_;
    if (!first_exit_) first_exit_ = Clock::now();
    if (rank.exit->wait_status == 0 || rank.stopped_by_watch) return;
    mark_failure(rank);
    if (failed_at_) return;
    failed_at_ = Clock::now();
    // The snapshots may show a collective whose shapes differed.
    request_snapshots();
  }
}

void Coordinator::hear_node(int node, const Json& beats) {
  node_detectors_.at(node).hear({});
  for (const auto& list : beats) {
    const auto [number, beat] = unpacked(list);
    ranks_.at(number).beat = beat;
    rank_detectors_[number].hear({beat.progress, beat.waiting});
  }
}

void Coordinator::mark_failure(RankState& rank) {
  if (rank.failure_order == 0) rank.failure_order = ++failures_;
}

void Coordinator::look_for_hangs() {
  for (auto& node : node_detectors_) node.check();
  Clock::duration standstill{};
  for (std::size_t i = 0; i < ranks_.size(); ++i) {
    auto& rank = ranks_[i];
    auto& detector = rank_detectors_[i];
    const auto finding = detector.check();
    // A rank may be found held up a moment before the one that it waits for is found frozen.
    const auto nearly = std::max<Clock::duration>(stall_limit(place_.settings) - 2s, 1400ms);
    rank.frozen = !rank.exit && detector.silent_for() > nearly;
    rank.node_silent = rank.frozen && node_detectors_[rank.member->node].silent_for() > nearly;
    if (rank.exit) continue;
    if (finding == Finding::frozen) standstill = std::max(standstill, detector.silent_for());
    if (finding == Finding::held_up) standstill = std::max(standstill, detector.still_for());
  }
  if (standstill < standstill_) {
    if (hang_) survived_[hang_->identity] = std::max(survived_[hang_->identity], standstill_);
    hang_.reset();
    hang_noted_ = false;
    next_inquiry_ = {};
  }
  standstill_ = standstill;
  if (standstill_ > next_inquiry_ && !is_saving()) request_snapshots();
}

void Coordinator::look_for_stragglers() {
  std::ranges::copy(stragglers_.measure(ranks_), std::back_inserter(unnamed_stragglers_));
  if (!unnamed_stragglers_.empty()) request_snapshots();
  if (!record_.is_kept()) return;
  if (Clock::now() >= next_summary_) {
    next_summary_ = Clock::now() + std::clamp<Clock::duration>(Clock::now() - started_, 2s, 60s);
    write_summary("running");
  }
  record_.add_timing(ranks_);
}

void Coordinator::request_snapshots() {
  if (asked_at_) return;
  asked_at_ = Clock::now();
  for (auto& rank : ranks_) rank.snapshot.reset();
  orders_.push_back({Order::Kind::snapshot});
}

void Coordinator::use_snapshots() {
  const auto has_answered = [](auto& rank) { return rank.snapshot || rank.exit || rank.frozen; };
  if (!std::ranges::all_of(ranks_, has_answered) &&
      Clock::now() < *asked_at_ + time_for_snapshots) {
    return;
  }
  asked_at_.reset();
  // A slow node has several stragglers, and a few of them say enough.
  unnamed_stragglers_.resize(std::min<std::size_t>(unnamed_stragglers_.size(), 4));
  for (const int rank : std::exchange(unnamed_stragglers_, {})) {
    say(stragglers_.describe_straggler(ranks_, rank));
  }
  if (standstill_ > next_inquiry_) note_hang();
}

bool Coordinator::has_timed_out() const {
  const std::chrono::seconds timeout(place_.settings.timeout);
  return timeout > 0s && standstill_ >= timeout;
}

/// A standstill that has once ended by itself, such as a validation on one rank, is noted again
/// only if it lasts much longer.
void Coordinator::note_hang() {
  const auto limit = stall_limit(place_.settings);
  hang_ = explain_hang(ranks_, place_.nodes, standstill_);
  next_inquiry_ = standstill_ + limit;
  if (hang_) {
    const auto before = survived_.find(hang_->identity);
    const bool familiar = before != survived_.end() && standstill_ < 2 * before->second + limit;
    timed_out_ = has_timed_out();
    if (!hang_noted_ && (!familiar || timed_out_)) {
      hang_noted_ = true;
      // One write keeps the lines together.
      say(join(hang_->lines, "\nyoke: "));
      record_.add_stacks(ranks_, hang_->lines[0]);
    }
    if (hang_noted_) next_inquiry_ = Clock::duration::max();
  }
  if (place_.settings.timeout > 0 && !has_timed_out()) {
    next_inquiry_ =
        std::min<Clock::duration>(next_inquiry_, std::chrono::seconds(place_.settings.timeout));
  }
}

bool Coordinator::is_saving() const {
  return signalled_at_ && !hurried_ &&
         Clock::now() < *signalled_at_ + std::chrono::seconds(place_.settings.stop_timeout) &&
         std::ranges::all_of(ranks_, [](auto& rank) { return rank.exit || rank.stop_signal != 0; });
}

void Coordinator::consider_ending() {
  if (exited_ == place_.size) return finish();
  if (phase_ != Phase::running) return escalate();
  if (timed_out_) return terminate();
  if (!failed_at_ || is_saving()) return;
  const auto failure = first_failure(ranks_);
  if (Clock::now() < *failed_at_ + (failure->is_echo ? time_after_echo : time_before_term)) return;
  if (place_.settings.kill_on_failure) return terminate();
  if (!failure->text.empty()) say(failure->text + "; the others go on, unwatched");
  write_summary("failed");
  dismiss("");
}

void Coordinator::terminate() {
  phase_ = Phase::terminating;
  phase_since_ = Clock::now();
  for (auto& rank : ranks_) rank.stopped_by_watch = !rank.exit;
  orders_.push_back({Order::Kind::terminate});
  if (place_.settings.local) grace_ = default_grace;
}

void Coordinator::escalate() {
  const auto waited = Clock::now() - phase_since_;
  const auto is_gone = [](auto& rank) { return rank.exit || rank.node_silent; };
  // A process that is stuck in a driver does not die.
  if (std::ranges::all_of(ranks_, is_gone) || (phase_ == Phase::killing && waited > 3s)) {
    return finish();
  }
  if (phase_ == Phase::killing || waited < 1s) return;
  if (!grace_ && !asked_grace_.valid()) {
    asked_grace_ = slurm::in_background([all = place_.environment] { return ask_kill_wait(all); });
  }
  if (!grace_ && asked_grace_.wait_for(0s) == std::future_status::ready)
    grace_ = asked_grace_.get();
  if (!grace_ || waited < *grace_) return;
  phase_ = Phase::killing;
  phase_since_ = Clock::now();
  orders_.push_back({Order::Kind::kill});
}

void Coordinator::finish() {
  const bool stopped_others = phase_ != Phase::running;
  phase_ = Phase::over;
  Order release{Order::Kind::release};
  std::string text;
  if (timed_out_) {
    release.status = timed_out;
    text = "--yoke-timeout has passed: " + hang_->lines[0];
  } else if (const auto failure = first_failure(ranks_)) {
    release = {Order::Kind::release, failure->rank, failure->status};
    text = failure->text;
    if (!text.empty() && hang_ && !hang_->culprit.empty() && !text.starts_with(hang_->culprit)) {
      text += ", after it had waited for " + hang_->culprit;
    }
    if (!text.empty() && stopped_others) text += "; the others were stopped";
  }
  std::string status = signalled_at_ || release.status != 0 ? "stopped" : "done";
  if (!text.empty()) status = "failed";
  record_.add_timing(ranks_);
  const auto verdict = write_summary(status);
  if (text.empty()) {
    if (verdict.cause != "too_short") say(join(verdict.lines, "\nyoke: "));
  } else {
    record_.add_stacks(ranks_, text);
    say(launcher::last_line(text, release.status));
  }
  orders_.push_back(release);
}

void Coordinator::dismiss(const std::string& warning) {
  phase_ = Phase::over;
  orders_.push_back({Order::Kind::dismiss});
  warning_ = warning;
}

Verdict Coordinator::write_summary(const std::string& status) {
  auto verdict = judge_run(ranks_, stragglers_.stragglers(), place_.environment);
  record_.write_summary(ranks_, status, verdict, stragglers_.stragglers());
  return verdict;
}

}  // namespace yoke::watch
