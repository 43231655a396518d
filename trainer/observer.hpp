#pragma once

#include <map>
#include <optional>

#include "trainer/run/tensorboard.hpp"
#include "trainer/session.hpp"
#include "yoke/telemetry.hpp"

namespace yoke::trainer {

/// What is recorded of the loop: its losses, its times, and the verdict on them. Every rank makes the same calls.
class Observer {
 public:
  /// Keeps a scope's time apart from the steps'.
  struct Pause {
    Telemetry& telemetry;
    Phase phase;
    double begin = seconds_now();

    ~Pause() { telemetry.add_pause({phase, begin, seconds_now()}); }
  };

  /// Just before the first step.
  explicit Observer(Session& session);

  /// Waits for the steps on the learner's timeline, in which this rank took `samples`.
  void add_stretch(std::int64_t samples);
  /// For the step that the state has just reached.
  void add_step(double rate, double loss);
  void add_score(const Score& score);
  void flush();
  [[nodiscard]] Pause pause(Phase phase) { return {telemetry_, phase}; }

  [[nodiscard]] const Telemetry& telemetry() const { return telemetry_; }

  /// Where steps are short, measures for the verdict what a larger batch would gain.
  void try_larger_batch();

  /// Session::publish, with the times so far.
  void publish(const std::string& status);
  /// The same, and prints it.
  void conclude(const std::string& status);

 private:
  void check_graph();

  Session& s_;
  std::optional<TensorBoard> board_;
  Telemetry telemetry_;
  std::map<Phase, double> shortest_;  ///< seconds, on this rank
  bool graph_lost_ = false;
};

}  // namespace yoke::trainer
