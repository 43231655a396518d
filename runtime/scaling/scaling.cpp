#include "yoke/scaling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace yoke {

Range share(std::int64_t total, int rank, int ranks) {
  const auto extra = total % ranks;
  return {total / ranks * rank + std::min<std::int64_t>(rank, extra), total / ranks + (rank < extra ? 1 : 0)};
}

double rate_factor(Scaling scaling, std::int64_t global_batch, std::int64_t rate_batch) {
  const double ratio = static_cast<double>(global_batch) / static_cast<double>(rate_batch);
  return scaling == Scaling::linear ? ratio : scaling == Scaling::sqrt ? std::sqrt(ratio) : 1;
}

double Schedule::rate_after(std::int64_t samples) const {
  const auto part = [](std::int64_t done, std::int64_t of) {
    return std::min(1.0, static_cast<double>(done) / static_cast<double>(std::max<std::int64_t>(of, 1)));
  };
  if (samples < warmup_samples) return std::lerp(start, peak, part(samples, warmup_samples));
  if (decay == Decay::constant) return peak;
  if (decay == Decay::step) {
    return peak * (4 * samples >= 3 * total_samples ? 0.01 : 2 * samples >= total_samples ? 0.1 : 1);
  }
  return peak * (1 + std::cos(std::numbers::pi * part(samples - warmup_samples, total_samples - warmup_samples))) / 2;
}

Schedule scaled_schedule(double rate, double factor, Schedule::Decay decay, std::int64_t epochs,
                         std::int64_t epoch_size, std::optional<double> warmup_epochs) {
  const auto length = static_cast<double>(epochs);
  const double warmup =
      warmup_epochs.value_or(std::clamp(length * std::log2(factor) / 20, 0.0, std::min(5.0, 0.3 * length)));
  // With no smaller rate to start from, a warm-up that was asked for starts from a tenth.
  return {factor > 1 ? rate : rate * factor / 10, rate * factor, std::llround(warmup * static_cast<double>(epoch_size)),
          epochs * epoch_size, decay};
}

std::string describe_batch(std::int64_t global_batch, int ranks) {
  const auto most = share(global_batch, 0, ranks).count;
  return fmt::format("{}{} a rank x {} = {}", global_batch % ranks == 0 ? "" : fmt::format("{} or ", most - 1), most,
                     ranks, global_batch);
}

std::string describe_rate(double rate, Scaling scaling, std::int64_t global_batch, std::int64_t rate_batch,
                          const Schedule& schedule, std::int64_t epoch_size) {
  const auto ratio = fmt::format("{}/{}", global_batch, rate_batch);
  auto text = scaling == Scaling::none
                  ? fmt::format("{:.4g}, not scaled", schedule.peak)
                  : fmt::format("{:.4g} x {} = {:.4g}", rate, scaling == Scaling::sqrt ? "sqrt(" + ratio + ')' : ratio,
                                schedule.peak);
  if (schedule.warmup_samples == 0) return text;
  return text + fmt::format(", warmed up from {:.4g} over {:.2g} epochs", schedule.start,
                            static_cast<double>(schedule.warmup_samples) / static_cast<double>(epoch_size));
}

Random::Random(std::initializer_list<std::uint64_t> key) {
  for (const auto part : key) state_ = next() ^ part;
  state_ = next();
}

// SplitMix64 (Steele, Lea and Flood, 2014).
std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

std::int64_t Random::below(std::int64_t bound) { return static_cast<std::int64_t>(next() >> 1) % bound; }

double Random::uniform(double low, double high) {
  return low + (high - low) * std::ldexp(static_cast<double>(next() >> 11), -53);
}

std::vector<std::int64_t> shuffled(std::int64_t count, Random random) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (auto left = count; left > 1; --left) std::swap(order[left - 1], order[random.below(left)]);
  return order;
}

}  // namespace yoke
