// One poll loop passes the updates of this node and its children up the tree, and orders down it.
// Heartbeats are collected and sent twice a second, and everything else is sent at once. On node 0,
// the coordinator takes the place of the parent.
//
// Caveats:
// - The coordinator cannot name its own node as frozen, so node 1 does that.
// - A watch that some rank has not joined must not keep a short job step from ending.
// - Only the parent of a broken link warns of it, so that there is one warning.

#include "launcher/watch/watcher.hpp"

#include <fmt/format.h>

#include "launcher/last_line.hpp"
#include "launcher/watch/coordinator.hpp"
#include "launcher/watch/local_ranks.hpp"
#include "launcher/watch/tree.hpp"

namespace yoke::watch {
namespace {

using namespace std::chrono_literals;

class Watcher {
 public:
  explicit Watcher(const Place& place)
      : place_(place), ranks_(place), tree_(place), parent_(stall_limit(place.settings)) {
    if (place.node == 0) coordinator_.emplace(place);
  }

  /// Returns the coordinator's warning, if there is one.
  std::string run() {
    while (!done_) {
      std::vector<pollfd> descriptors;
      ranks_.add_awaited(descriptors);
      tree_.add_awaited(descriptors);
      wait_for(descriptors, tree_.is_dialling() ? Clock::now() + 5ms : next_beat_);
      tree_.connect();
      ranks_.receive();
      const bool beat = Clock::now() >= next_beat_;
      if (beat) {
        next_beat_ = Clock::now() + beat_period;
        ranks_.beat();
        for (auto& [node, link] : tree_.children) link.send(Order{});
      }
      collect(ranks_.take_updates());
      hear_children();
      if (coordinator_) {
        for (const auto& order : coordinator_->advance(std::exchange(updates_, Json::array()))) {
          obey(order);
        }
      } else {
        report(beat);
        hear_parent();
      }
    }
    return coordinator_ ? coordinator_->warning() : "";
  }

 private:
  void collect(Json updates) {
    for (auto& update : updates) {
      if (update.contains("exit") && !first_exit_) first_exit_ = Clock::now();
      // A program that is built on yoke needs no watch, whether or not the tree is complete.
      if (update.contains("dismiss") && tree_.is_dialling()) done_ = true;
      urgent_ |= !update.contains("beats");
      updates_.push_back(std::move(update));
    }
  }

  void hear_children() {
    for (auto& [node, link] : tree_.children) {
      if (!link) continue;
      for (const auto& line : link.receive()) collect(Json::parse(line));
      if (link) continue;
      const auto why = fmt::format("the watcher on {} has gone", place_.nodes[node]);
      collect(Json::array({{{"dismiss", why}}}));
    }
  }

  void report(bool beat) {
    if (tree_.is_dialling()) {
      done_ |= has_waited_enough_to_join(started_, first_exit_);
    } else if (beat || urgent_) {
      tree_.parent.send(std::exchange(updates_, Json::array()));
      urgent_ = false;
    }
  }

  void hear_parent() {
    if (tree_.is_dialling()) return;
    for (const auto& line : tree_.parent.receive()) {
      parent_.hear({});
      named_root_ = false;
      if (const Order order = Json::parse(line); order.kind != Order::Kind::beat) obey(order);
    }
    done_ |= !tree_.parent;
    const bool frozen = parent_.check() == health::FailureDetector::Finding::frozen;
    if (frozen && place_.node == 1) speak_for_root();
    // A failed rank's keeper must not wait for a release that cannot come.
    done_ |= first_exit_ && parent_.silent_for() > stall_limit(place_.settings) + 10s;
  }

  void speak_for_root() {
    const auto silent = parent_.silent_for();
    const auto finding = describe_silent_node(place_.nodes[0], silent);
    if (!std::exchange(named_root_, true)) say(finding);
    if (place_.settings.timeout == 0 || silent < std::chrono::seconds(place_.settings.timeout)) {
      return;
    }
    say(launcher::last_line("--yoke-timeout has passed: " + finding, timed_out));
    obey({Order::Kind::release, Order::all_ranks, timed_out});
  }

  void obey(const Order& order) {
    for (auto& [node, link] : tree_.children) link.send(order);
    ranks_.pass_on(order);
    done_ |= order.kind == Order::Kind::release || order.kind == Order::Kind::dismiss;
  }

  const Place& place_;
  LocalRanks ranks_;
  Tree tree_;
  std::optional<Coordinator> coordinator_;
  health::FailureDetector parent_;
  Json updates_ = Json::array();
  const Clock::time_point started_ = Clock::now();
  Clock::time_point next_beat_ = started_;
  std::optional<Clock::time_point> first_exit_;
  bool urgent_ = false, named_root_ = false, done_ = false;
};

}  // namespace

void run_watcher(const Place& place) {
  try {
    const auto warning = Watcher(place).run();
    if (warning.empty()) return;
    // If another node's watcher has gone because the job step is being killed, this one is next.
    wait_for({}, Clock::now() + 1s);
    say("warning: the job step is no longer watched: " + warning);
  } catch (const std::exception& error) {
    // The coordinator warns of any other node that has gone or has not come.
    if (place.node == 0) say(fmt::format("warning: the job step is not watched: {}", error.what()));
  }
}

}  // namespace yoke::watch
