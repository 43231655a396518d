#pragma once

#include <future>
#include <map>

#include "launcher/watch/hang.hpp"
#include "launcher/watch/link.hpp"
#include "launcher/watch/record.hpp"
#include "launcher/watch/timing.hpp"
#include "runtime/health/failure_detector.hpp"

namespace yoke::watch {

/// A job step exits with this status after --yoke-timeout, as timeout(1) does.
inline constexpr int timed_out = 124;

/// Returns the time after which a hang is reported.
Clock::duration stall_limit(const slurm::StageSettings& settings);

/// Returns whether a watcher should give up on a tree that is not complete.
bool has_waited_enough_to_join(Clock::time_point started,
                               std::optional<Clock::time_point> first_exit);

/// Knows all ranks, prints the findings, and decides when the job step ends.
class Coordinator {
 public:
  explicit Coordinator(const Place& place);

  /// Takes in updates, and returns the orders for all nodes. Call it at least twice a second.
  std::vector<Order> advance(const Json& updates);

  /// Returns why the watch was dismissed, or "" if nothing has gone wrong.
  [[nodiscard]] const std::string& warning() const { return warning_; }

 private:
  enum class Phase : std::uint8_t { running, terminating, killing, over };

  void apply(const Json& update);
  void hear_node(int node, const Json& beats);
  void mark_failure(RankState& rank);
  void look_for_hangs();
  void look_for_stragglers();
  void request_snapshots();
  void use_snapshots();
  void note_hang();
  [[nodiscard]] bool has_timed_out() const;
  void consider_ending();
  [[nodiscard]] bool is_saving() const;
  void terminate();
  void escalate();
  void finish();
  void dismiss(const std::string& warning);
  Verdict write_summary(const std::string& status);

  const Place& place_;
  Ranks ranks_;
  std::vector<health::FailureDetector> rank_detectors_, node_detectors_;
  StragglerWatch stragglers_;
  Record record_;
  std::vector<Order> orders_;
  std::string warning_;
  Phase phase_ = Phase::running;
  int joined_ = 0, exited_ = 0, failures_ = 0;

  const Clock::time_point started_ = Clock::now();
  Clock::time_point next_look_, next_summary_, phase_since_;
  std::optional<Clock::time_point> first_exit_, failed_at_, signalled_at_, asked_at_;
  bool hurried_ = false;  ///< A second signal has come, or one that gives no time to save.
  std::future<Clock::duration> asked_grace_;
  std::optional<Clock::duration> grace_;

  std::vector<int> unnamed_stragglers_;
  Clock::duration standstill_{};  ///< It is 0 unless a rank is frozen or held up now.
  Clock::duration next_inquiry_{};
  std::optional<Hang> hang_;  ///< This explains the present standstill.
  bool hang_noted_ = false, timed_out_ = false;
  /// These are the longest standstills that have ended by themselves, by their identity.
  std::map<std::string, Clock::duration> survived_;
};

}  // namespace yoke::watch
