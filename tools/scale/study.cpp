// The time of a training step is modelled as a sum of five non-negative terms:
//
//   1. the computation on a rank's samples;
//   2. a fixed cost;
//   3. the rounds of an all-reduce (latency);
//   4. the bytes that a rank sends in the all-reduce (bandwidth);
//   5. contention for something that all ranks share, such as storage.

#include "tools/scale/study.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "base/text.hpp"

namespace yoke::tools {
namespace {

using Terms = std::array<double, 5>;

/// Returns each term's factor for the whole run. A larger global batch means fewer training steps.
Terms terms_of(const Measurement& point) {
  const double ranks = point.gpus;
  const double batch = std::max(point.global_batch, 1.0);
  return {1 / ranks, 1 / batch, std::log2(ranks) / batch, (1 - 1 / ranks) / batch,
          (ranks - 1) / batch};
}

double hours_for(const Terms& weights, const Measurement& point) {
  const auto terms = terms_of(point);
  return std::inner_product(terms.begin(), terms.end(), weights.begin(), 0.0);
}

/// Fits the terms whose bits are set in `chosen`, by least squares of the relative errors. Returns
/// nothing if a weight would be negative.
std::optional<Terms> fit_terms(std::span<const Measurement> points, unsigned chosen) {
  // Gauss-Jordan elimination solves the normal equations. An unused term has the row "weight = 0".
  std::array<Terms, Terms().size()> rows{};
  Terms weights{};
  const auto is_used = [&](std::size_t term) { return (chosen >> term & 1U) != 0; };
  for (const auto& point : points) {
    auto terms = terms_of(point);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      terms[i] = is_used(i) ? terms[i] / point.hours : 0;
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      weights[i] += terms[i];
      for (std::size_t j = 0; j < rows.size(); ++j) rows[i][j] += terms[i] * terms[j];
    }
  }
  for (std::size_t pivot = 0; pivot < rows.size(); ++pivot) {
    if (!is_used(pivot)) rows[pivot][pivot] = 1;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const double factor = i == pivot ? 0 : rows[i][pivot] / rows[pivot][pivot];
      for (std::size_t j = 0; j < rows.size(); ++j) rows[i][j] -= factor * rows[pivot][j];
      weights[i] -= factor * weights[pivot];
    }
  }
  for (std::size_t i = 0; i < rows.size(); ++i) weights[i] /= rows[i][i];
  const auto is_sound = [](double weight) { return weight >= 0 && std::isfinite(weight); };
  if (!std::ranges::all_of(weights, is_sound)) return std::nullopt;
  return weights;
}

/// Fits the computation term and up to two more. Each extra term must explain more than noise
/// would.
Terms fit(std::span<const Measurement> points) {
  constexpr double price_of_a_term = 0.02 * 0.02;
  Terms best{};
  double least = INFINITY;
  for (unsigned chosen = 1; chosen < 1U << best.size(); chosen += 2) {
    const auto count = static_cast<std::size_t>(std::popcount(chosen));
    if (count > std::min<std::size_t>(points.size(), 3)) continue;
    const auto weights = fit_terms(points, chosen);
    if (!weights) continue;
    double cost = price_of_a_term * static_cast<double>(count);
    for (const auto& point : points) {
      cost += std::pow(hours_for(*weights, point) / point.hours - 1, 2);
    }
    if (cost < least - 1e-12) {
      best = *weights;
      least = cost;
    }
  }
  return best;
}

std::string reason_for(const std::vector<ScalingPoint>& counts, std::size_t chosen,
                       double least_efficiency) {
  const auto& best = counts[chosen];
  if (counts.size() == 1) return "it is the only count that was measured";
  const auto& next = counts[chosen + 1];
  auto merit = fmt::format("no larger count reaches {:.0f}% efficiency", 100 * least_efficiency);
  if (chosen > 0) {
    merit = fmt::format("{:.1f} times as fast as {}, at {:.0f}% efficiency", best.speed_up,
                        counted(counts[0].gpus, "GPU"), 100 * best.efficiency);
  }
  if (next.predicted) {
    return fmt::format("{}, and the most that was measured. {} are predicted to reach {:.0f}%{}",
                       merit, next.gpus, 100 * next.efficiency,
                       next.efficiency >= least_efficiency ? ", so try them too" : "");
  }
  const double saved = 1 - next.hours / best.hours;
  return fmt::format("{}. {} reach {:.0f}%: they take {:.0f}% {} time for {:.0f}% more GPU-hours",
                     merit, next.gpus, 100 * next.efficiency, 100 * std::abs(saved),
                     saved > 0 ? "less" : "more", 100 * (best.efficiency / next.efficiency - 1));
}

}  // namespace

Study study(std::vector<Measurement> measured, std::optional<double> batch_limit,
            double least_efficiency) {
  std::ranges::sort(measured, {}, &Measurement::gpus);
  Study result;
  const auto add = [&](int gpus, double hours, bool predicted, double batch) {
    const double speed_up = measured[0].hours / hours;
    result.counts.push_back(
        {gpus, hours, speed_up, speed_up * measured[0].gpus / gpus, predicted, batch});
  };
  std::size_t chosen = 0;
  for (const auto& point : measured) {
    add(point.gpus, point.hours, false, point.global_batch);
    if (result.counts.back().efficiency >= least_efficiency - 1e-9) {
      chosen = result.counts.size() - 1;
    }
  }
  const auto& largest = measured.back();
  const auto weights = fit(measured);
  for (int times = 2; measured.size() > 1 && times <= 4; times *= 2) {
    const double batch = std::min(times * largest.global_batch, batch_limit.value_or(INFINITY));
    add(times * largest.gpus, hours_for(weights, {times * largest.gpus, 0, batch}), true, batch);
  }
  if (measured.size() >= 3) {
    result.hours_if_left_out =
        hours_for(fit(std::span(measured).first(measured.size() - 1)), largest);
  }
  result.recommended = result.counts[chosen].gpus;
  result.reason = reason_for(result.counts, chosen, least_efficiency);
  return result;
}

double Study::speed_up_to_accuracy(const ScalingPoint& point) const {
  const double noise = noise_scale.value_or(0);
  return point.speed_up * (counts.front().global_batch + noise) / (point.global_batch + noise);
}

int Study::most_useful_gpus() const {
  const auto* best = &counts.front();
  for (const auto& count : counts) {
    if (speed_up_to_accuracy(count) >= 1.1 * speed_up_to_accuracy(*best)) best = &count;
  }
  return best->gpus;
}

std::string duration_text(double hours) {
  if (hours >= 1) return fmt::format("{:.1f} h", hours);
  if (hours >= 2.0 / 60) return fmt::format("{:.1f} min", 60 * hours);
  return fmt::format("{:.3g} s", 3600 * hours);
}

}  // namespace yoke::tools
