#include "trainer/observer.hpp"

#include <fmt/format.h>

#include <array>

namespace yoke::trainer {
namespace {

/// A longer step has enough work to hide what it costs to start.
constexpr double short_step = 0.025;

std::optional<TensorBoard> open_board(Session& session) {
  std::optional<TensorBoard> board;
  if (!session.options.tensorboard) return board;
  session.world.together([&] {
    if (session.world.rank() == 0) board.emplace(session.folder.path() / "tensorboard", session.state.step);
  });
  return board;
}

Workload workload_of(const Session& session) {
  const bool compress = session.state.settings.compress;
  return {{"--batch-per-gpu", "--compress bf16", "--balance", "--checkpoint-every", "--out"},
          session.report.parameters * (compress ? 2 : 4),
          compress,
          session.options.balance};
}

}  // namespace

Observer::Observer(Session& session)
    : s_(session),
      board_(open_board(session)),
      telemetry_(s_.world, s_.folder.path(), s_.state.step, workload_of(session), s_.options.trace) {}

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
  if (board_) {
    const double seconds = telemetry_.seconds();
    board_->add("speed/images_per_second", s_.report.resumed_from_step + telemetry_.steps(),
                (telemetry_.samples_per_second() * seconds - samples_before) / (seconds - seconds_before));
  }
  check_graph();
}

void Observer::check_graph() {
  const auto* replayer = s_.learner->replayer();
  if (replayer == nullptr) return;
  s_.report.replayed_steps = replayer->replays();
  if (graph_lost_) return;
  const auto& failure = replayer->failure();
  if (!failure.empty() && s_.options.cuda_graph.value_or(false)) {
    publish("failed");
    s_.world.together([&] { throw std::runtime_error(failure + ". Use --cuda-graph auto or off"); });
  }
  graph_lost_ = !failure.empty() || s_.report.shares.largest() > s_.state.settings.micro_batch;
  if (!graph_lost_) return;
  s_.console.say(failure.empty() ? "graph  none while a rank's share is accumulated in pieces"
                                 : "graph  none, as " + failure);
}

void Observer::add_step(double rate, double loss) {
  s_.folder.add_step({s_.state.step, s_.state.epoch, s_.state.samples_seen, rate, loss});
  if (!board_) return;
  board_->add("train/loss", s_.state.step, loss);
  board_->add("train/lr", s_.state.step, rate);
}

void Observer::add_score(const Score& score) {
  s_.folder.add_score(score);
  if (!board_) return;
  board_->add("eval/accuracy", s_.state.step, static_cast<double>(score.correct) / static_cast<double>(score.total));
  board_->add("eval/loss", s_.state.step, score.loss);
  board_->flush();
}

void Observer::flush() {
  s_.folder.flush();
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
  if (telemetry_.verdict().cause != "none" || passes > short_step || larger <= 2 * batch) return;
  s_.world.progress("trying a larger batch", s_.state.step);
  // Side by side, as the steps themselves may have met noise.
  const auto now = s_.rehearse_together(batch, true);
  const auto then = s_.rehearse_together(larger, true);
  if (!now || !then) return;
  telemetry_.workload().larger_batch = {
      larger, static_cast<double>(larger) / static_cast<double>(batch) * (*now + fixed) / (*then + fixed)};
}

void Observer::publish(const std::string& status) {
  const auto saving = pause(Phase::saving);
  s_.publish(status, &telemetry_);
}

void Observer::conclude(const std::string& status) {
  publish(status);
  if (telemetry_.steps() == 0) return;
  for (const auto& line : telemetry_.verdict().lines) s_.console.say(line);
}

}  // namespace yoke::trainer
