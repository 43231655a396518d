#include "trainer/run/shares.hpp"

#include <algorithm>
#include <numeric>
#include <queue>

namespace yoke::trainer {
namespace {

constexpr double least_gain = 1.03;
constexpr std::size_t most_patience = 48;

/// Deals out the samples one by one, each to the rank that would be done with it first.
std::vector<std::int64_t> deal(std::int64_t samples, const std::vector<double>& paces, std::int64_t most) {
  std::vector<std::int64_t> counts(paces.size(), 1);
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](std::size_t rank) {
    if (counts[rank] < most) offers.emplace(static_cast<double>(counts[rank] + 1) * paces[rank], rank);
  };
  for (std::size_t rank = 0; rank < paces.size(); ++rank) offer(rank);
  for (samples -= std::ssize(paces); samples > 0; --samples) {
    const auto rank = offers.top().second;
    offers.pop();
    ++counts[rank];
    offer(rank);
  }
  return counts;
}

double step_time(const std::vector<std::int64_t>& counts, const std::vector<double>& paces) {
  double longest = 0;
  for (std::size_t i = 0; i < counts.size(); ++i)
    longest = std::max(longest, static_cast<double>(counts[i]) * paces[i]);
  return longest;
}

}  // namespace

Shares::Shares(std::int64_t global_batch, int ranks) : global_batch_(global_batch), measured_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) counts_.push_back(share(global_batch, rank, ranks).count);
}

Range Shares::part(std::int64_t batch, int rank) const {
  if (even_) return share(batch, rank, static_cast<int>(counts_.size()));
  const auto before = std::reduce(counts_.begin(), counts_.begin() + rank);
  const auto first = before * batch / global_batch_;
  return {first, (before + counts_[rank]) * batch / global_batch_ - first};
}

std::int64_t Shares::smallest() const { return *std::ranges::min_element(counts_); }
std::int64_t Shares::largest() const { return *std::ranges::max_element(counts_); }

bool Shares::follow(const std::vector<double>& seconds_per_sample, std::int64_t most) {
  if (*std::ranges::min_element(seconds_per_sample) <= 0 || largest() > most) return false;
  for (std::size_t rank = 0; rank < counts_.size(); ++rank) measured_[rank].push_back(seconds_per_sample[rank]);
  if (measured_.front().size() < patience_) return false;
  std::vector<double> medians;
  for (auto& paces : measured_) {
    std::ranges::sort(paces);
    medians.push_back(paces[paces.size() / 2]);
    paces.clear();
  }
  auto counts = deal(global_batch_, medians, most);
  if (step_time(counts_, medians) < least_gain * step_time(counts, medians)) return false;
  counts_ = std::move(counts);
  even_ = false;
  patience_ = std::min(2 * patience_, most_patience);
  return true;
}

}  // namespace yoke::trainer
