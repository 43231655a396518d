// The all-reduce holds each step's loss, and after those each step's unreadable samples.

#include "runtime/training/step_log.hpp"

#include <cmath>
#include <stdexcept>

namespace yoke::training {

void StepLog::add(const TrainState& state, std::int64_t batch, const StepResult& result) {
  const StepRecord record{state.step, state.epoch, state.samples_seen, result.learning_rate};
  entries_.push_back({record, batch, result});
}

std::vector<double> StepLog::contribution(const std::vector<double>& losses) const {
  if (losses.size() != entries_.size()) {
    throw std::logic_error("a sync interval must give one loss for each training step");
  }
  auto numbers = losses;
  for (const auto& entry : entries_) {
    numbers.push_back(static_cast<double>(entry.result.unreadable_samples));
  }
  return numbers;
}

std::optional<std::size_t> StepLog::first_non_finite(std::span<const double> totals) const {
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (entries_[i].result.has_loss && !std::isfinite(totals[i])) return i;
  }
  return std::nullopt;
}

IntervalReport StepLog::commit(std::span<const double> totals, TrainState& state,
                               std::optional<std::size_t> diverged_at) {
  IntervalReport report;
  const auto count = diverged_at ? *diverged_at + 1 : entries_.size();
  for (std::size_t i = 0; i < count; ++i) {
    auto [record, batch, result] = entries_[i];
    const auto unreadable = std::llround(totals[entries_.size() + i]);
    report.unreadable_samples += unreadable;
    record.samples_seen -= report.unreadable_samples;

    const std::int64_t weight = weighting_ == Weighting::per_sample ? batch - unreadable : 1;
    const double loss = result.has_loss ? totals[i] : NAN;
    record.loss = loss / static_cast<double>(weight);
    // The state is stored as JSON, which has only finite numbers.
    const bool counts = std::isfinite(loss);
    state.add_loss(counts ? loss : 0, counts ? weight : 0);
    report.steps.push_back(record);
  }
  if (diverged_at) {
    state.step = report.steps.back().step;
    state.samples_seen = report.steps.back().samples_seen;
    state.loss_weight = 0;
  } else {
    state.samples_seen -= report.unreadable_samples;
  }
  entries_.clear();
  return report;
}

}  // namespace yoke::training
