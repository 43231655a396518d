// The loop. Steps run in the Pacer's stretches, during which the host never waits for the device.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "trainer/engine/evaluation.hpp"
#include "trainer/observer.hpp"
#include "trainer/run/bad_files.hpp"
#include "trainer/session.hpp"
#include "yoke/pacer.hpp"

namespace yoke::trainer {
namespace {

class Loop {
 public:
  explicit Loop(Session& session)
      : s_(session), world_(session.world), state_(session.state), settings_(state_.settings) {}

  int run() {
    if (finished() && s_.folder.is_done_at(state_.step)) {
      s_.console.say(fmt::format("this run has finished already, after {} steps. To train it further, raise {}",
                                 state_.step, out_of_epochs() ? "--epochs" : "--steps"));
      return 0;
    }
    s_.folder.open_metrics(state_.step);
    s_.publish("running");
    s_.learner->begin();
    observer_.emplace(s_);
    while (!pacer_.stopping()) {
      if (epoch_is_over() || finished()) {
        if (state_.scored_step != state_.step && !validate()) break;
        if (finished()) return finish();
        if (due_.save || state_.best_step == state_.step) save(false);
        if (due_.publish) observer_->publish("running");
        ++state_.epoch;
        state_.position = state_.epoch_samples = 0;
        state_.epoch_loss = 0;
      }
      plan_epoch();
      while (!epoch_is_over() && !finished() && !pacer_.stopping()) run_stretch();
    }
    stop();
  }

 private:
  [[nodiscard]] std::int64_t epoch_size() const { return std::ssize(s_.data.train); }
  [[nodiscard]] bool epoch_is_over() const { return state_.position == epoch_size(); }
  [[nodiscard]] bool out_of_epochs() const { return state_.epoch + (epoch_is_over() ? 1 : 0) >= settings_.epochs; }
  [[nodiscard]] bool finished() const { return out_of_epochs() || state_.step >= s_.options.steps.value_or(INT64_MAX); }

  /// One shuffle for all ranks; each takes its part of every global batch.
  void plan_epoch() {
    auto order =
        shuffled(epoch_size(),
                 Random({static_cast<std::uint64_t>(settings_.seed), static_cast<std::uint64_t>(state_.epoch), 0}));
    for (auto& index : order) index = s_.data.train[index];
    std::deque<Samples> batches;
    pieces_.clear();
    for (auto at = state_.position; at < epoch_size(); at += settings_.global_batch) {
      const auto [first, count] = shares_.part(std::min(settings_.global_batch, epoch_size() - at), world_.rank());
      pieces_.push_back(append_pieces(batches, std::span(order).subspan(at + first, count), settings_.micro_batch));
    }
    s_.feeder->start(std::move(batches), settings_.augment, state_.epoch);
  }

  /// For the step that is `ahead` of the state's.
  [[nodiscard]] std::int64_t samples_before(std::int64_t ahead) const {
    return state_.epoch * epoch_size() + state_.position + ahead * settings_.global_batch;
  }

  [[nodiscard]] bool is_regular(std::int64_t ahead) const {
    return state_.position + (ahead + 1) * settings_.global_batch <= epoch_size() && shares_.smallest() > 0 &&
           shares_.largest() <= settings_.micro_batch;
  }

  void run_stretch() {
    const auto steps =
        std::min({pacer_.begin(state_.step), std::ssize(pieces_), s_.options.steps.value_or(INT64_MAX) - state_.step});
    std::vector<at::Tensor> losses;
    // To be added up over the ranks: each step's samples, then each step's loss, and last the bad files.
    std::vector<double> sums;
    s_.learner->timeline().start();
    for (std::int64_t i = 0; i < steps; ++i, pieces_.pop_front()) {
      world_.progress("training", state_.step + i);
      const auto done = samples_before(i);
      const auto outcome = s_.learner->step(
          {state_.step + i, pieces_.front(), settings_.schedule.rate_after(done),
           static_cast<double>(done) / static_cast<double>(settings_.schedule.total_samples), is_regular(i)});
      losses.push_back(outcome.loss);
      sums.push_back(static_cast<double>(outcome.samples));
    }
    const auto stacked = at::stack(losses);
    observer_->add_stretch(std::llround(std::reduce(sums.begin(), sums.end())));
    std::copy_n(stacked.to(at::kCPU, at::kDouble).const_data_ptr<double>(), steps, std::back_inserter(sums));
    const auto bad_files = s_.feeder->take_bad_files();
    sums.push_back(static_cast<double>(bad_files.size()));
    due_ = pacer_.end(state_.step + steps, pieces_.empty(), sums);

    record(std::span(sums).first(steps), std::span(sums).subspan(steps, steps));
    if (sums.back() > 0) note_bad_files(bad_files);
    // The end of an epoch is saved with its score.
    if (epoch_is_over() || finished() || pacer_.stopping()) return;
    if (due_.save) save(false);
    if (due_.publish) observer_->publish("running");
    if (s_.options.balance) balance();
  }

  void balance() {
    const auto most = settings_.sync_bn ? settings_.micro_batch : settings_.global_batch;
    if (!shares_.follow(observer_->telemetry().seconds_per_sample(), most)) return;
    if (auto* replayer = s_.learner->replayer()) replayer->forget();
    plan_epoch();
  }

  void record(std::span<const double> counts, std::span<const double> losses) {
    double rate = 0;
    bool finite = true;
    for (std::size_t i = 0; i < losses.size() && finite; ++i) {
      const auto samples = static_cast<std::int64_t>(counts[i]);
      rate = settings_.schedule.rate_after(samples_before(0));
      ++state_.step;
      state_.position = std::min(epoch_size(), state_.position + settings_.global_batch);
      state_.samples_seen += samples;
      state_.epoch_samples += samples;
      state_.epoch_loss += losses[i];
      observer_->add_step(rate, losses[i] / counts[i]);
      finite = std::isfinite(losses[i]);
    }
    observer_->flush();
    if (!finite) diverge("the loss", rate);
    s_.console.show_progress(state_, epoch_size(), rate, observer_->telemetry().samples_per_second());
  }

  void diverge(const std::string& what, double rate) {
    observer_->publish("failed");
    world_.together([&] {
      throw std::runtime_error(fmt::format(
          "{} became NaN or infinite at step {}, with the rate at {:.3g}. Lower --lr, or lengthen --warmup-epochs{}",
          what, state_.step, rate, settings_.precision == Precision::fp16 ? ", or use --precision bf16 or fp32" : ""));
    });
  }

  void note_bad_files(const std::map<std::string, std::string>& found) {
    share_bad_files(world_, found, state_.skipped_files, s_.console);
    try {
      check_bad_share(state_.skipped_files.size(), s_.data.labels.size());
    } catch (const std::invalid_argument& error) {
      observer_->publish("failed");
      world_.together([&] { throw std::invalid_argument(error); });
    }
  }

  /// Returns false if it was cut short for a stop.
  bool validate() {
    world_.progress("validation", state_.step);
    const auto pause = observer_->pause(Phase::validation);
    std::optional<Score> score;
    s_.with_common_statistics([&] {
      const Evaluation evaluation{world_, *s_.network, *s_.feeder, settings_.micro_batch, settings_.precision};
      score = evaluation.score(s_.data.eval, [&] { return pacer_.wants_stop(); });
    });
    if (s_.data.files) note_bad_files(s_.feeder->take_bad_files());
    if (!score) {
      pacer_.agree();
      return false;
    }
    state_.score = *score;
    state_.scored_step = state_.step;
    if (score->total > 0 && score->correct > state_.best_correct) {
      std::tie(state_.best_correct, state_.best_step) = std::pair(score->correct, state_.step);
    }
    if (score->total > 0) observer_->add_score(*score);
    s_.console.say(fmt::format(
        "epoch {}/{}  step {}  loss {:.4f}  {}{:.0f} img/s", state_.epoch + 1, settings_.epochs, state_.step,
        state_.epoch_loss / static_cast<double>(std::max<std::int64_t>(state_.epoch_samples, 1)),
        score->total > 0 ? "accuracy " + describe(*score) + "  " : "", observer_->telemetry().samples_per_second()));
    return true;
  }

  void save(bool wait) {
    const auto pause = observer_->pause(Phase::saving);
    // The last update can ruin the weights with no loss to show it yet. They must not displace good checkpoints.
    const at::NoGradGuard no_grad;
    if (!at::stack(at::_foreach_norm(s_.network->parameters_in_order(), 1)).sum().isfinite().item<bool>()) {
      diverge("a weight", settings_.schedule.rate_after(samples_before(-1)));
    }
    s_.save_checkpoint(wait);
  }

  int finish() {
    save(true);
    observer_->try_larger_batch();
    observer_->conclude("done");
    s_.console.say(fmt::format("done   {}weights in {}",
                               state_.score.total > 0 ? "accuracy " + describe(state_.score) + "; " : "",
                               (s_.folder.path() / RunFolder::model_file).string()));
    return 0;
  }

  [[noreturn]] void stop() {
    save(true);
    observer_->conclude("stopped");
    pacer_.leave(state_.step, "To go on, run it again with --out " + s_.folder.path().string());
  }

  Session& s_;
  World& world_;
  RunState& state_;
  const Settings& settings_;
  std::deque<std::int64_t> pieces_;  ///< of each step that is left in the epoch
  Pacer pacer_{world_, s_.folder, s_.options.pace, state_.step, s_.report.parameters};
  Pacer::Decision due_{.publish = true};
  Shares& shares_ = s_.report.shares;
  std::optional<Observer> observer_;
};

}  // namespace

int train(Session& session) { return Loop(session).run(); }

}  // namespace yoke::trainer
