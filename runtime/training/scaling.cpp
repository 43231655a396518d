#include "yoke/scaling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace yoke {

Range share(std::int64_t total, int rank, int ranks) {
  const auto extra = total % ranks;
  return {total / ranks * rank + std::min<std::int64_t>(rank, extra),
          total / ranks + (rank < extra ? 1 : 0)};
}

double rate_factor(Scaling scaling, std::int64_t global_batch, std::int64_t reference_batch) {
  const double ratio = static_cast<double>(global_batch) / static_cast<double>(reference_batch);
  if (scaling == Scaling::linear) return ratio;
  if (scaling == Scaling::sqrt) return std::sqrt(ratio);
  return 1;
}

double Schedule::rate_after(std::int64_t samples) const {
  const auto fraction = [](std::int64_t done, std::int64_t of) {
    return std::min(1.0,
                    static_cast<double>(done) / static_cast<double>(std::max<std::int64_t>(of, 1)));
  };
  if (samples < warmup_samples) return std::lerp(start, peak, fraction(samples, warmup_samples));
  if (decay == Decay::constant) return peak;
  if (decay == Decay::step) {
    if (4 * samples >= 3 * total_samples) return peak * 0.01;
    if (2 * samples >= total_samples) return peak * 0.1;
    return peak;
  }
  const double decayed = fraction(samples - warmup_samples, total_samples - warmup_samples);
  return peak * (1 + std::cos(std::numbers::pi * decayed)) / 2;
}

Schedule scaled_schedule(double learning_rate, double factor, Schedule::Decay decay,
                         std::int64_t epochs, std::int64_t epoch_size,
                         std::optional<double> warmup_epochs) {
  const auto length = static_cast<double>(epochs);
  const double warmup = warmup_epochs.value_or(
      std::clamp(length * std::log2(factor) / 20, 0.0, std::min(5.0, 0.3 * length)));
  // If the learning rate is not scaled up, a warm-up that was asked for starts from a tenth of the
  // peak.
  const double start = factor > 1 ? learning_rate : learning_rate * factor / 10;
  return {start, learning_rate * factor, std::llround(warmup * static_cast<double>(epoch_size)),
          epochs * epoch_size, decay};
}

std::string describe_batch(std::int64_t global_batch, int ranks) {
  const auto most = share(global_batch, 0, ranks).count;
  auto text = fmt::format("{} a rank x {} = {}", most, ranks, global_batch);
  if (global_batch % ranks == 0) return text;
  return fmt::format("{} or {}", most - 1, text);
}

std::string describe_rate(double learning_rate, Scaling scaling, std::int64_t global_batch,
                          std::int64_t reference_batch, const Schedule& schedule,
                          std::int64_t epoch_size) {
  auto ratio = fmt::format("{}/{}", global_batch, reference_batch);
  if (scaling == Scaling::sqrt) ratio = "sqrt(" + ratio + ')';
  std::string text;
  if (scaling == Scaling::none) {
    text = fmt::format("{:.4g}, not scaled", schedule.peak);
  } else {
    text = fmt::format("{:.4g} x {} = {:.4g}", learning_rate, ratio, schedule.peak);
  }
  if (schedule.warmup_samples == 0) return text;
  return text + fmt::format(
                    ", warmed up from {:.4g} over {:.2g} epochs", schedule.start,
                    static_cast<double>(schedule.warmup_samples) / static_cast<double>(epoch_size));
}

Random::Random(std::initializer_list<std::uint64_t> key) {
  for (const auto part : key) state_ = next() ^ part;
  state_ = next();
}

// This is SplitMix64 (Steele, Lea and Flood, 2014).
std::uint64_t Random::next() {
  std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

std::int64_t Random::below(std::int64_t bound) {
  return static_cast<std::int64_t>(next() >> 1) % bound;
}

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
