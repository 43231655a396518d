#include "trainer/report/metrics_logger.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "trainer/report/bad_files.hpp"

namespace yoke::trainer {

MetricsLogger::MetricsLogger(World& world, Console& console, const RunState& state,
                             const training::RunController& controller, std::int64_t epoch_size,
                             const std::optional<std::filesystem::path>& board_folder)
    : console_(console), state_(state), controller_(controller), epoch_size_(epoch_size) {
  if (!board_folder) return;
  world.together([&] {
    if (world.rank() == 0) board_.emplace(*board_folder, state.train.step);
  });
}

std::string MetricsLogger::describe_pace() const {
  const auto speed = fmt::format("{:.0f} img/s", telemetry_.samples_per_second());
  const auto left = controller_.seconds_left();
  return left ? fmt::format("{}  {} left", speed, duration_text(*left)) : speed;
}

void MetricsLogger::log_interval(const training::IntervalReport& report) {
  if (report.steps.empty()) return;
  console_.show_progress(state_, epoch_size_, report.steps.back().rate, describe_pace());
  if (!board_) return;
  for (const auto& step : report.steps) {
    board_->add("train/loss", step.step, step.loss);
    board_->add("train/lr", step.step, step.rate);
  }
  const double seconds = telemetry_.seconds();
  const double samples = telemetry_.samples_per_second() * seconds;
  board_->add("speed/images_per_second", state_.train.step,
              (samples - logged_samples_) / (seconds - logged_seconds_));
  logged_seconds_ = seconds;
  logged_samples_ = samples;
  board_->flush();
}

void MetricsLogger::log_validation(std::size_t samples) {
  const auto& train = state_.train;
  const auto& score = state_.score;
  auto line = fmt::format("epoch {}/{}  step {}  loss {:.4f}", train.epoch + 1,
                          state_.settings.epochs, train.step, train.mean_loss().value_or(0));
  if (score.total > 0) line += "  accuracy " + describe(score, samples);
  // A run that resumes with a validation has no throughput yet.
  if (telemetry_.steps() > 0) line += "  " + describe_pace();
  console_.say(line);
  if (!board_ || score.total == 0) return;
  board_->add("eval/accuracy", train.step,
              static_cast<double>(score.correct) / static_cast<double>(score.total));
  board_->add("eval/loss", train.step, score.loss);
  board_->flush();
}

}  // namespace yoke::trainer
