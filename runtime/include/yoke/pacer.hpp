#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "yoke/run_folder.hpp"

namespace yoke {

struct PacerOptions {
  std::int64_t checkpoint_steps = 0;  ///< if not 0, also save every so many
  std::chrono::duration<double> checkpoint_period = std::chrono::minutes(10);
  bool requeue = false;  ///< the batch job, after a stop for its time limit
};

/// Cuts a training loop into stretches of about a third of a second, in which the host need not wait for the device.
/// Between two, the ranks agree on whether to save, and whether to stop for a signal or the job's time limit.
class Pacer {
 public:
  struct Decision {
    bool save = false;     ///< a checkpoint is due
    bool publish = false;  ///< summary.json is due, so that a killed run leaves a verdict
  };

  /// For a run that starts after `step`. The number of `parameters` says how long a first save may take.
  Pacer(World& world, const RunFolder& folder, const PacerOptions& options, std::int64_t step, std::int64_t parameters);

  /// Begins a stretch after `step`, and returns the most steps that it should have.
  std::int64_t begin(std::int64_t step);
  /// Collective: ends it at `step`. The program's own `sums` are added up over the ranks in the same message.
  /// `then` is how long any work will take that comes next and cannot be interrupted.
  Decision end(std::int64_t step, bool epoch_is_over, std::vector<double>& sums,
               std::chrono::duration<double> then = {});

  /// For long work between two stretches: whether this rank has a reason to stop. If any has, all must call agree().
  bool wants_stop();
  void agree();

  /// The same on all ranks: the run is to be saved, and then to leave().
  [[nodiscard]] bool stopping() const { return agreed_ != Reason::none; }
  /// Collective: says why it stops and `how_to_go_on`, requeues if that was asked for, and stops with status 75.
  [[noreturn]] void leave(std::int64_t step, const std::string& how_to_go_on);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Reason : std::uint8_t { none, time_limit, signal };

  Reason wish(std::chrono::duration<double> until_next_chance);
  void ask_slurm();

  World& world_;
  const RunFolder& folder_;
  PacerOptions options_;
  std::int64_t first_step_, parameters_, began_after_ = 0, length_ = 1;
  Clock::time_point began_, asked_, published_ = Clock::now();
  std::optional<Clock::time_point> job_end_;
  Reason wished_ = Reason::none, agreed_ = Reason::none;
};

}  // namespace yoke
