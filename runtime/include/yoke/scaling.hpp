#pragma once

// The arithmetic that makes a run mean the same on any number of ranks. Progress is counted in samples.

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace yoke {

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// A rank's part of `total` things. The parts are in rank order and differ by at most one.
Range share(std::int64_t total, int rank, int ranks);

enum class OptimizerKind { sgd, adam, adamw };
enum class Scaling { linear, sqrt, none };

/// What to multiply a rate by that is right for `rate_batch`, to use it at `global_batch`.
double rate_factor(Scaling scaling, std::int64_t global_batch, std::int64_t rate_batch);

/// A straight warm-up from `start` to `peak`, then a decay.
struct Schedule {
  enum class Decay { cosine, step, constant };  ///< `step` divides by 10 at a half and at three quarters of the run

  double start = 0;
  double peak = 0;
  std::int64_t warmup_samples = 0;
  std::int64_t total_samples = 1;
  Decay decay = Decay::cosine;

  [[nodiscard]] double rate_after(std::int64_t samples) const;
};

/// For a `rate` that is scaled by `factor`. By default the warm-up takes a twentieth of the run for each doubling of
/// the rate, and at most 30% of it or the five epochs of Goyal et al.
Schedule scaled_schedule(double rate, double factor, Schedule::Decay decay, std::int64_t epochs,
                         std::int64_t epoch_size, std::optional<double> warmup_epochs);

/// As in "128 a rank x 2 = 256".
std::string describe_batch(std::int64_t global_batch, int ranks);

/// As in "0.02 x 256/128 = 0.04, warmed up from 0.02 over 0.05 epochs".
std::string describe_rate(double rate, Scaling scaling, std::int64_t global_batch, std::int64_t rate_batch,
                          const Schedule& schedule, std::int64_t epoch_size);

/// Random numbers that depend only on a key such as {seed, epoch, sample}: the same on every machine and in every
/// release, which <random>'s distributions are not.
class Random {
 public:
  Random(std::initializer_list<std::uint64_t> key);

  std::uint64_t next();
  /// From 0 to `bound` - 1.
  std::int64_t below(std::int64_t bound);
  double uniform(double low, double high);

 private:
  std::uint64_t state_ = 0;
};

/// The numbers below `count`, shuffled.
std::vector<std::int64_t> shuffled(std::int64_t count, Random random);

}  // namespace yoke
