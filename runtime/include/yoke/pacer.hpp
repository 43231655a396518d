#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yoke/run_folder.hpp"

namespace yoke {

struct PacerOptions {
  std::int64_t checkpoint_steps = 0;  ///< If it is not 0, a save is also due every so many steps.
  std::chrono::duration<double> checkpoint_period = std::chrono::minutes(10);
  bool requeue = false;  ///< Whether to requeue the batch job after a stop for its time limit.
};

/// Cuts a training loop into sync intervals of about a third of a second, in which the host need
/// not wait for the device. Between two intervals, the ranks agree on whether to save, and on
/// whether to stop for a signal or for the job's time limit.
class Pacer {
 public:
  struct Decision {
    bool save = false;     ///< A checkpoint is due.
    bool publish = false;  ///< summary.json is due, so that a killed run leaves a verdict.
  };

  /// The run starts after training step `step`. Until a save has been timed, its length is
  /// estimated from the number of `parameters`.
  Pacer(World& world, const RunFolder& folder, const PacerOptions& options, std::int64_t step,
        std::int64_t parameters);

  /// Begins a sync interval after `step`, and returns the most training steps that it should have.
  std::int64_t begin(std::int64_t step);
  /// Collective: ends the interval at `step`. The program's own `sums` are all-reduced in the same
  /// message. `then` is the length of any work that comes next and cannot be interrupted.
  Decision end(std::int64_t step, bool epoch_is_over, std::vector<double>& sums,
               std::chrono::duration<double> then = {});

  /// Returns whether this rank has a reason to stop, during long work between two intervals. If
  /// any rank has, all must call agree().
  bool wants_stop();
  void agree();

  /// Returns whether the run is to be saved and then to leave(). It is the same on all ranks.
  [[nodiscard]] bool stopping() const { return agreed_ != Reason::none; }
  /// Collective: says why the run stops and `how_to_go_on`, requeues the job if that was asked
  /// for, and stops with status 75.
  [[noreturn]] void leave(std::int64_t step, const std::string& how_to_go_on);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Reason : std::uint8_t { none, time_limit, signal };

  Reason wish(std::chrono::duration<double> until_next_chance);
  void ask_slurm();
  void take_answer(std::chrono::duration<double> limit);

  World& world_;
  const RunFolder& folder_;
  PacerOptions options_;
  std::int64_t first_step_, parameters_, began_after_ = 0, length_ = 1;
  Clock::time_point began_, asked_, published_ = Clock::now();
  std::optional<Clock::time_point> job_end_;
  Reason wished_ = Reason::none, agreed_ = Reason::none;
};

}  // namespace yoke
