#pragma once

// Where a run's time goes, and what to do about it.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "yoke/world.hpp"

namespace yoke {

/// A step is `data` and `compute`, once for each piece; then `exchange`, what is left of the sum; and last `update`.
/// All ranks have the same exchanges and updates.
enum class Phase : std::uint8_t { data, compute, exchange, update, saving, validation };

/// Seconds on this node's steady clock.
double seconds_now();

struct Span {
  Phase phase = Phase::compute;
  double begin = 0, end = 0;
};

/// What a rank did in some steps.
struct Stretch {
  std::vector<Span> spans;
  std::int64_t samples = 0;
  double reading = 0, decoding = 0;  ///< the seconds that its loader's threads spent on each
};

/// Seconds. Of an exchange, what even the last rank to arrive spends is `communication`, and the rest is `waiting`.
struct TimeSplit {
  double data = 0, compute = 0, communication = 0, waiting = 0, saving = 0;

  [[nodiscard]] double total() const { return data + compute + communication + waiting + saving; }
};

/// Sums over a rank's steps.
struct RankRecord {
  TimeSplit time;
  double samples = 0, bytes_sent = 0, reading = 0, decoding = 0;
  double descheduled = 0;  ///< the seconds for which it was ready to run, and its core was taken
};

TimeSplit mean_time(const std::vector<RankRecord>& ranks);

/// What only the program knows of its steps.
struct Workload {
  struct LargerBatch {
    std::int64_t per_rank = 0;
    double speed_up = 1;
  };

  /// What the program's settings are called, for the cures. `balance` is empty if it has no such thing.
  struct Settings {
    std::string batch, compress, balance, checkpoint_every, out;
  };

  Settings names;
  std::int64_t gradient_bytes = 0;  ///< as they travel
  bool compressed = false, balanced = false;
  bool times_loading = true;                  ///< whether stretches have `reading` and `decoding`, if there is any
  std::optional<LargerBatch> larger_batch{};  ///< if one was tried
};

struct Verdict {
  /// none, too_short, loading, storage, link, small_batch, slow_rank or shared_cores
  std::string cause;
  std::vector<std::string> lines;
};

/// The account of one start of a run. Every rank has all of it. Rank 0 keeps timing.jsonl, and trace.json if asked.
class Telemetry {
 public:
  /// Collective, just before the step after `step`.
  Telemetry(World& world, const std::filesystem::path& folder, std::int64_t step, Workload workload = {},
            bool trace = false);
  ~Telemetry();

  /// Collective, a few times a second at most. Rank 0 names a slow rank on standard error.
  void add(const Stretch& stretch);
  /// Saving or validation, which is not part of the steps' time.
  void add_pause(Span span);
  Workload& workload();

  [[nodiscard]] const std::vector<RankRecord>& ranks() const;
  [[nodiscard]] std::int64_t steps() const;
  /// The wall time of the steps, and the samples of all ranks over it.
  [[nodiscard]] double seconds() const;
  [[nodiscard]] double samples_per_second() const;
  /// Each rank's own work in the last stretch; 0 if it had no samples.
  [[nodiscard]] const std::vector<double>& seconds_per_sample() const;
  /// The ranks whose own work took 1.5 times the median's in four of five stretches.
  [[nodiscard]] std::vector<int> stragglers() const;

  [[nodiscard]] Verdict verdict() const;

 private:
  struct Account;
  std::unique_ptr<Account> account_;
};

}  // namespace yoke
