#pragma once

// Telemetry measures where a run's time goes, and says how to raise its throughput.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "yoke/world.hpp"

namespace yoke {

/// A training step has `data` and `compute` once for each micro-batch. Then comes `exchange`, the
/// exposed all-reduce: the part that did not overlap with the backward pass. The last phase is
/// `update`, the optimizer step. All ranks must have the same exchanges and updates.
///
/// Ranks may differ in the last two: `transfer` is communication that is no collective, and `idle`
/// is a wait for other ranks.
enum class Phase : std::uint8_t {
  data,
  compute,
  exchange,
  update,
  saving,
  validation,
  transfer,
  idle
};

/// Returns the time on this node's steady clock, in seconds.
double seconds_now();

struct Span {
  Phase phase = Phase::compute;
  double begin = 0, end = 0;
};

/// What a rank did in one sync interval: the training steps between two calls of Telemetry::add().
struct Stretch {
  std::vector<Span> spans;
  std::int64_t samples = 0;
  /// The data loader's threads spent these seconds on reading and on decoding.
  double reading = 0, decoding = 0;
};

/// A breakdown of time, in seconds. `communication` is the part of an exposed all-reduce that even
/// the last rank to arrive spends. The rest of it is `waiting` for slower ranks.
struct TimeSplit {
  double data = 0, compute = 0, communication = 0, waiting = 0, saving = 0;

  [[nodiscard]] double total() const { return data + compute + communication + waiting + saving; }
};

/// One rank's totals over its training steps.
struct RankRecord {
  TimeSplit time;
  double samples = 0, bytes_sent = 0, reading = 0, decoding = 0;
  double descheduled = 0;  ///< The rank spent these seconds waiting for a core.
};

/// What kept one rank from running, in seconds since its first training step.
struct Interference {
  double seconds = 0;    ///< This is the wall time, with saves and validations.
  double suspended = 0;  ///< The process was stopped. This is no part of the rank's TimeSplit.
  double sampled = 0;    ///< The next three figures cover so much of the time.
  double queued = 0;     ///< The thread that waited longest for a core waited so long.
  double all_threads_queued = 0;
  double foreign_cpu = 0;  ///< Other processes ran so long on the rank's CPUs, summed over them.
};

TimeSplit mean_time(const std::vector<RankRecord>& ranks);

/// The facts about the training steps that only the program knows.
struct Workload {
  struct LargerBatch {
    std::int64_t per_rank = 0;
    double speed_up = 1;
  };

  /// The names of the program's settings, which the verdict's cures mention. `balance` is empty if
  /// the program has no load balancing.
  struct Settings {
    std::string batch, compress, balance, checkpoint_every, out;
  };

  Settings names;
  std::int64_t gradient_bytes = 0;  ///< This is the size after any compression.
  bool compressed = false, balanced = false;
  /// This says whether each Stretch reports the time of any `reading` and `decoding`.
  bool times_loading = true;
  std::optional<LargerBatch> larger_batch{};  ///< This is set if a larger batch was tried.
};

struct Verdict {
  /// The cause is none, too_short, loading, storage, link, small_batch, slow_rank (a straggler),
  /// shared_cores, busy_cores or suspended.
  std::string cause;
  std::vector<std::string> lines;
};

/// Collects the timings of a run since it was last started or resumed. Every rank has the timings
/// of all ranks. Rank 0 writes timing.jsonl, and also trace.json if `trace` is set.
class Telemetry {
 public:
  /// Collective. Construct it just before the training step that follows `step`.
  Telemetry(World& world, const std::filesystem::path& folder, std::int64_t step,
            Workload workload = {}, bool trace = false);
  ~Telemetry();

  /// Collective. Adds one sync interval; call it a few times a second at most. Rank 0 names any
  /// straggler on standard error.
  void add(const Stretch& interval);
  /// Records a save or a validation, which does not count as time of the training steps.
  void add_pause(Span span);
  Workload& workload();

  [[nodiscard]] const std::vector<RankRecord>& ranks() const;
  /// Returns one entry for each rank.
  [[nodiscard]] const std::vector<Interference>& interference() const;
  [[nodiscard]] std::int64_t steps() const;
  /// Returns the wall time of the training steps.
  [[nodiscard]] double seconds() const;
  /// Returns the throughput of all ranks together over that time.
  [[nodiscard]] double samples_per_second() const;
  /// Returns each rank's data and compute time per sample in the last sync interval, or 0 for a
  /// rank that had no samples.
  [[nodiscard]] const std::vector<double>& seconds_per_sample() const;
  /// Returns the ranks whose time per sample was over 1.5 times the median in four fifths of the
  /// sync intervals.
  [[nodiscard]] std::vector<int> stragglers() const;

  [[nodiscard]] Verdict verdict() const;

 private:
  struct Account;
  std::unique_ptr<Account> account_;
};

}  // namespace yoke
