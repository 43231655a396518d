#include "runtime/training/sharding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <queue>

namespace yoke::training {
namespace {

constexpr double least_gain = 1.03;
constexpr std::size_t most_measurements_needed = 48;

/// Deals out the samples one by one, each to the rank that would finish it first.
std::vector<std::int64_t> deal(std::int64_t samples, const std::vector<double>& seconds_per_sample,
                               std::int64_t most) {
  std::vector<std::int64_t> counts(seconds_per_sample.size(), 1);
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](std::size_t rank) {
    if (counts[rank] >= most) return;
    offers.emplace(static_cast<double>(counts[rank] + 1) * seconds_per_sample[rank], rank);
  };
  for (std::size_t rank = 0; rank < counts.size(); ++rank) offer(rank);
  for (samples -= std::ssize(counts); samples > 0; --samples) {
    const auto rank = offers.top().second;
    offers.pop();
    ++counts[rank];
    offer(rank);
  }
  return counts;
}

double step_time(const std::vector<std::int64_t>& counts,
                 const std::vector<double>& seconds_per_sample) {
  double longest = 0;
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    longest = std::max(longest, static_cast<double>(counts[rank]) * seconds_per_sample[rank]);
  }
  return longest;
}

}  // namespace

BatchSharding::BatchSharding(std::int64_t global_batch, int ranks, const RunPolicy& policy)
    : global_batch_(global_batch), policy_(policy), measured_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) {
    local_batches_.push_back(share(global_batch, rank, ranks).count);
  }
}

std::int64_t BatchSharding::smallest() const { return std::ranges::min(local_batches_); }
std::int64_t BatchSharding::largest() const { return std::ranges::max(local_batches_); }

int BatchSharding::ranks_with_samples(std::int64_t batch) const {
  // The minimum does not apply if even a full batch is too small for it.
  const bool has_room = global_batch_ >= policy_.min_local_batch * ranks();
  const auto least = has_room ? policy_.min_local_batch : 1;
  return static_cast<int>(std::clamp<std::int64_t>(batch / least, 1, ranks()));
}

Range BatchSharding::shard(std::int64_t batch, int rank) const {
  if (even_) {
    const int takers = ranks_with_samples(batch);
    return rank < takers ? share(batch, rank, takers) : Range{batch, 0};
  }
  const auto before = std::reduce(local_batches_.begin(), local_batches_.begin() + rank);
  const auto first = before * batch / global_batch_;
  const auto end = (before + local_batches_[rank]) * batch / global_batch_;
  return {first, end - first};
}

Range BatchSharding::shard_or_stand_in(std::int64_t batch, int rank) const {
  return shard(batch, std::min(rank, ranks_with_samples(batch) - 1));
}

std::int64_t BatchSharding::loss_divisor(std::int64_t batch) const {
  return policy_.weighting == Weighting::per_sample ? global_batch_ : batch;
}

double BatchSharding::buffer_weight(std::int64_t epoch_size, int rank) const {
  if (policy_.buffer_averaging == BufferAveraging::by_ranks) return 1.0 / ranks();
  const auto batch = std::min(global_batch_, epoch_size);
  return static_cast<double>(shard(batch, rank).count) / static_cast<double>(batch);
}

bool BatchSharding::rebalance(const std::vector<double>& seconds_per_sample, std::int64_t most) {
  if (std::ranges::min(seconds_per_sample) <= 0 || largest() > most) return false;
  for (int rank = 0; rank < ranks(); ++rank) measured_[rank].push_back(seconds_per_sample[rank]);
  if (measured_.front().size() < measurements_needed_) return false;

  std::vector<double> medians;
  for (auto& times : measured_) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
    times.clear();
  }
  auto counts = deal(global_batch_, medians, most);
  if (step_time(local_batches_, medians) < least_gain * step_time(counts, medians)) return false;
  local_batches_ = std::move(counts);
  even_ = false;
  measurements_needed_ = std::min(2 * measurements_needed_, most_measurements_needed);
  return true;
}

std::string describe_resize(int ranks, int stored_ranks, std::int64_t global_batch,
                            bool keeps_learning_rate) {
  return fmt::format("on {} ranks, not {}: the stored global batch of {} {} kept", ranks,
                     stored_ranks, global_batch,
                     keeps_learning_rate ? "and its learning rate are" : "is");
}

}  // namespace yoke::training
