#pragma once

// These functions split the batch, scale the learning rate and shuffle the data, so that a run
// means the same on any number of ranks. Progress is counted in samples. In the names here, "rate"
// is the learning rate.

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

/// Returns a rank's shard of `total` items. The shards are in rank order, and their sizes differ by
/// at most one.
Range share(std::int64_t total, int rank, int ranks);

enum class OptimizerKind { sgd, adam, adamw, muon, lars };
enum class Scaling { linear, sqrt, none };

/// Returns the factor that scales a learning rate from `reference_batch`, for which it was tuned,
/// to `global_batch`.
double rate_factor(Scaling scaling, std::int64_t global_batch, std::int64_t reference_batch);

/// A learning-rate schedule: a linear warm-up from `start` to `peak`, and then a decay.
struct Schedule {
  /// `step` divides the learning rate by 10 at half and at three quarters of the run.
  enum class Decay { cosine, step, constant };

  double start = 0;
  double peak = 0;
  std::int64_t warmup_samples = 0;
  std::int64_t total_samples = 1;
  Decay decay = Decay::cosine;

  /// Returns the learning rate after `samples` samples.
  [[nodiscard]] double rate_after(std::int64_t samples) const;
};

/// Returns the schedule for a learning rate that is scaled by `factor`. By default the warm-up
/// takes a twentieth of the run for each doubling of the learning rate, but no more than 30% of the
/// run or the five epochs of Goyal et al.
Schedule scaled_schedule(double learning_rate, double factor, Schedule::Decay decay,
                         std::int64_t epochs, std::int64_t epoch_size,
                         std::optional<double> warmup_epochs);

/// Returns text such as "128 a rank x 2 = 256".
std::string describe_batch(std::int64_t global_batch, int ranks);

/// Describes the learning rate, as in "0.02 x 256/128 = 0.04, warmed up from 0.02 over 0.05
/// epochs".
std::string describe_rate(double learning_rate, Scaling scaling, std::int64_t global_batch,
                          std::int64_t reference_batch, const Schedule& schedule,
                          std::int64_t epoch_size);

/// Generates random numbers that depend only on a key such as {seed, epoch, sample}. Unlike those
/// of <random>'s distributions, they are the same on every machine and in every release.
class Random {
 public:
  Random(std::initializer_list<std::uint64_t> key);

  std::uint64_t next();
  /// Returns a number from 0 to `bound` - 1.
  std::int64_t below(std::int64_t bound);
  double uniform(double low, double high);

 private:
  std::uint64_t state_ = 0;
};

/// Returns a random permutation of the numbers from 0 to `count` - 1.
std::vector<std::int64_t> shuffled(std::int64_t count, Random random);

}  // namespace yoke
