#include "trainer/observer.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

namespace yoke::trainer {
namespace {

/// A longer step has enough work to hide what it costs to start.
constexpr double short_step = 0.025;

std::optional<TensorBoard> open_board(Session& session) {
  std::optional<TensorBoard> board;
  if (!session.options.tensorboard) return board;
  session.world.together([&] {
    if (session.world.rank() == 0) board.emplace(session.files.folder() / "tensorboard", session.state.step);
  });
  return board;
}

}  // namespace

Observer::Observer(Session& session)
    : s_(session),
      board_(open_board(session)),
      telemetry_(s_.world, s_.files.folder(), s_.state.step, s_.options.trace),
      workload_{s_.report.parameters * (s_.state.settings.compress ? 2 : 4), s_.state.settings.compress,
                s_.options.balance} {}

void Observer::add_stretch(std::int64_t samples) {
  Stretch stretch{s_.learner->timeline().take(), samples};
  if (s_.data.files) std::tie(stretch.reading, stretch.decoding) = s_.data.files->take_times();
  for (const auto& [phase, begin, end] : stretch.spans) {
    auto& shortest = shortest_.try_emplace(phase, end - begin).first->second;
    shortest = std::min(shortest, end - begin);
  }
  const double seconds_before = telemetry_.seconds();
  const double samples_before = telemetry_.samples_per_second() * seconds_before;
  telemetry_.add(stretch);

  auto& report = s_.report;
  report.images_per_second = telemetry_.samples_per_second();
  report.seconds = telemetry_.seconds();
  report.steps = telemetry_.steps();
  report.records = telemetry_.ranks();
  report.stragglers = telemetry_.stragglers();
  if (board_) {
    board_->add("speed/images_per_second", report.resumed_from_step + report.steps,
                (report.images_per_second * report.seconds - samples_before) / (report.seconds - seconds_before));
  }
  check_graph();
}

void Observer::check_graph() {
  const auto* replayer = s_.learner->replayer();
  if (replayer == nullptr) return;
  s_.report.replayed_steps = replayer->replays();
  if (replayer->failure().empty() || std::exchange(graph_failed_, true)) return;
  if (s_.options.cuda_graph) {
    s_.publish("failed");
    s_.world.together([&] { throw std::runtime_error(replayer->failure() + ". Use --cuda-graph auto or off"); });
  }
  s_.console.say("graph  none, as " + replayer->failure());
}

void Observer::add_step(double rate, double loss) {
  if (auto* metrics = s_.files.metrics()) metrics->add(s_.state, rate, loss);
  if (!board_) return;
  board_->add("train/loss", s_.state.step, loss);
  board_->add("train/lr", s_.state.step, rate);
}

void Observer::add_score(const Score& score) {
  if (auto* metrics = s_.files.metrics()) metrics->add_score(score);
  if (!board_) return;
  board_->add("eval/accuracy", s_.state.step, static_cast<double>(score.correct) / static_cast<double>(score.total));
  board_->add("eval/loss", s_.state.step, score.loss);
  board_->flush();
}

void Observer::flush() {
  if (auto* metrics = s_.files.metrics()) metrics->flush();
  if (board_) board_->flush();
}

void Observer::try_larger_batch() {
  // What a step costs besides its passes, and those.
  std::array seconds{shortest_[Phase::exchange] + shortest_[Phase::update], shortest_[Phase::compute]};
  s_.world.host().all_reduce({seconds.data(), seconds.size(), DataType::float64}, Reduction::max, nullptr);
  const auto [fixed, passes] = seconds;
  const auto batch = std::min(s_.report.shares.largest(), s_.report.epoch_size);
  if (batch > s_.state.settings.micro_batch) return;
  const auto larger = std::min(8 * batch, std::min(s_.report.safe_batch, s_.report.epoch_size) / s_.world.size());
  if (telemetry_.verdict(workload_).cause != "none" || passes > short_step || larger <= 2 * batch) return;
  s_.world.progress("trying a larger batch", s_.state.step);
  // Side by side, as the steps themselves may have met noise.
  const auto now = s_.rehearse_together(batch, true);
  const auto then = s_.rehearse_together(larger, true);
  if (!now || !then) return;
  workload_.larger_batch = {
      larger, static_cast<double>(larger) / static_cast<double>(batch) * (*now + fixed) / (*then + fixed)};
}

bool Observer::summary_is_due(bool epoch_is_over) const {
  return seconds_now() > published_at_ + (epoch_is_over ? 1 : 15);
}

void Observer::publish(const std::string& status) {
  const auto saving = pause(Phase::saving);
  s_.report.verdict = telemetry_.verdict(workload_);
  s_.publish(status);
  published_at_ = seconds_now();
}

void Observer::conclude(const std::string& status) {
  publish(status);
  if (telemetry_.steps() == 0) return;
  for (const auto& line : s_.report.verdict.lines) s_.console.say(line);
}

}  // namespace yoke::trainer
