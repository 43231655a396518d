// The loop. Steps run in stretches of about a third of a second, during which the host never waits for the device.
// Between two stretches the ranks add up their losses, and agree on whether to save or stop.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "trainer/engine/evaluation.hpp"
#include "trainer/observer.hpp"
#include "trainer/run/bad_files.hpp"
#include "trainer/run/stop_policy.hpp"
#include "trainer/run/tally.hpp"
#include "trainer/session.hpp"
#include "yoke/job.hpp"

namespace yoke::trainer {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int stopped_with_checkpoint = 75;
constexpr Seconds stretch_time = 300ms;
constexpr std::int64_t longest_stretch = 1000;

class Loop {
 public:
  explicit Loop(Session& session)
      : s_(session), world_(session.world), state_(session.state), settings_(state_.settings) {}

  int run() {
    if (finished() && s_.files.is_done_at(state_.step)) {
      s_.console.say(fmt::format("this run has finished already, after {} steps. To train it further, raise {}",
                                 state_.step, out_of_epochs() ? "--epochs" : "--steps"));
      return 0;
    }
    s_.files.open_metrics(state_.step);
    s_.publish("running");
    observer_.emplace(s_);
    while (stop_ == Stop::no) {
      if (epoch_is_over() || finished()) {
        if (state_.scored_step != state_.step && !validate()) break;
        if (finished()) return finish();
        if (save_due_ || state_.best_step == state_.step) save(false);
        if (summary_due_) observer_->publish("running");
        ++state_.epoch;
        state_.position = state_.epoch_samples = 0;
        state_.epoch_loss = 0;
      }
      plan_epoch();
      while (!epoch_is_over() && !finished() && stop_ == Stop::no) run_stretch();
    }
    return stop();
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

  [[nodiscard]] std::int64_t steps_in_stretch() const {
    auto steps = std::min({stretch_, std::ssize(pieces_), s_.options.steps.value_or(INT64_MAX) - state_.step});
    if (const auto every = s_.options.checkpoint_steps; every > 0) steps = std::min(steps, every - state_.step % every);
    return steps;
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
    const auto start = Clock::now();
    const auto steps = steps_in_stretch();
    Tally tally(steps);
    std::vector<at::Tensor> losses;
    s_.learner->timeline().start();
    for (std::int64_t i = 0; i < steps; ++i, pieces_.pop_front()) {
      world_.progress("training", state_.step + i);
      const auto done = samples_before(i);
      const auto outcome = s_.learner->step(
          {state_.step + i, pieces_.front(), settings_.schedule.rate_after(done),
           static_cast<double>(done) / static_cast<double>(settings_.schedule.total_samples), is_regular(i)});
      losses.push_back(outcome.loss);
      tally.samples()[i] = static_cast<double>(outcome.samples);
    }
    const auto stacked = at::stack(losses);
    observer_->add_stretch(std::llround(std::reduce(tally.samples().begin(), tally.samples().end())));
    std::copy_n(stacked.to(at::kCPU, at::kDouble).const_data_ptr<double>(), steps, tally.losses().begin());
    const auto bad_files = s_.feeder->take_bad_files();
    tally[Tally::bad_files] = static_cast<double>(bad_files.size());
    const Seconds took = Clock::now() - start;
    vote(tally, took);
    tally.add_up(world_);

    stop_ = tally[Tally::signals] > 0 ? Stop::signal : tally[Tally::time_limits] > 0 ? Stop::time_limit : Stop::no;
    const double fitting = stretch_time.count() / tally[Tally::seconds] * static_cast<double>(steps);
    stretch_ = std::clamp<std::int64_t>(std::llround(fitting), 1, std::min(4 * stretch_, longest_stretch));
    record(tally);
    if (tally[Tally::bad_files] > 0) note_bad_files(bad_files);
    const auto every = s_.options.checkpoint_steps;
    save_due_ = tally[Tally::save_due] > 0 || (every > 0 && state_.step % every == 0);
    // The end of an epoch is saved with its score.
    summary_due_ = tally[Tally::summary_due] > 0;
    if (epoch_is_over() || finished() || stop_ != Stop::no) return;
    if (save_due_) save(false);
    if (summary_due_) observer_->publish("running");
    if (s_.options.balance) balance();
  }

  void balance() {
    const auto most = settings_.sync_bn ? settings_.micro_batch : settings_.global_batch;
    if (!shares_.follow(observer_->seconds_per_sample(), most)) return;
    if (auto* replayer = s_.learner->replayer()) replayer->forget();
    plan_epoch();
  }

  /// Clocks differ, so whatever depends on the time is rank 0's to say.
  void vote(Tally& tally, Seconds took) {
    const auto wish = policy_.wish(took + save_time());
    tally[Tally::signals] = wish == Stop::signal ? 1 : 0;
    tally[Tally::time_limits] = wish == Stop::time_limit ? 1 : 0;
    if (world_.rank() != 0) return;
    tally[Tally::seconds] = took.count();
    // Each epoch is saved too, unless they are very short.
    const auto period = std::min<Seconds>(s_.options.checkpoint_period, pieces_.empty() ? 5s : 1000h);
    tally[Tally::save_due] = Clock::now() > saved_at_ + period ? 1 : 0;
    tally[Tally::summary_due] = observer_->summary_is_due(pieces_.empty()) ? 1 : 0;
    s_.files.check_save();
  }

  /// With the model, and a save that may still be running. Until one has been timed, a slow disk is assumed.
  [[nodiscard]] Seconds save_time() const {
    return std::max(2 * s_.files.save_time(), Seconds(static_cast<double>(s_.report.parameters) * 16 / 50e6));
  }

  void record(Tally& tally) {
    double rate = 0;
    bool finite = true;
    for (std::size_t i = 0; i < tally.losses().size() && finite; ++i) {
      const auto samples = static_cast<std::int64_t>(tally.samples()[i]);
      rate = settings_.schedule.rate_after(samples_before(0));
      ++state_.step;
      state_.position = std::min(epoch_size(), state_.position + settings_.global_batch);
      state_.samples_seen += samples;
      state_.epoch_samples += samples;
      state_.epoch_loss += tally.losses()[i];
      observer_->add_step(rate, tally.losses()[i] / tally.samples()[i]);
      finite = std::isfinite(tally.losses()[i]);
    }
    observer_->flush();
    if (!finite) diverge("the loss", rate);
    s_.console.show_progress(state_, epoch_size(), rate, s_.report.images_per_second);
  }

  void diverge(const std::string& what, double rate) {
    s_.publish("failed");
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
      s_.publish("failed");
      world_.together([&] { throw std::invalid_argument(error); });
    }
  }

  /// Returns false if it was cut short for a stop.
  bool validate() {
    world_.progress("validation", state_.step);
    const auto pause = observer_->pause(Phase::validation);
    auto wish = Stop::no;
    std::optional<Score> score;
    s_.with_common_statistics([&] {
      const Evaluation evaluation{world_, *s_.network, *s_.feeder, settings_.micro_batch, settings_.precision};
      score = evaluation.score(s_.data.eval, [&] { return (wish = policy_.wish(save_time())) != Stop::no; });
    });
    if (s_.data.files) note_bad_files(s_.feeder->take_bad_files());
    if (!score) {
      std::uint8_t signalled = wish == Stop::signal ? 1 : 0;
      world_.host().all_reduce({&signalled, 1, DataType::uint8}, Reduction::max, nullptr);
      stop_ = signalled != 0 ? Stop::signal : Stop::time_limit;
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
        score->total > 0 ? "accuracy " + describe(*score) + "  " : "", s_.report.images_per_second));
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
    saved_at_ = Clock::now();
  }

  int finish() {
    save(true);
    observer_->try_larger_batch();
    observer_->conclude("done");
    s_.console.say(fmt::format("done   {}weights in {}",
                               state_.score.total > 0 ? "accuracy " + describe(state_.score) + "; " : "",
                               (s_.files.folder() / RunFiles::model_file).string()));
    return 0;
  }

  int stop() {
    save(true);
    observer_->conclude("stopped");
    s_.console.warn(fmt::format("stopped {} and saved step {}. To go on, run it again with --out {}",
                                stop_ == Stop::signal ? "on a signal" : "before the job's time limit", state_.step,
                                s_.files.folder().string()));
    if (s_.options.requeue && stop_ == Stop::time_limit && world_.rank() == 0) requeue();
    world_.host().barrier();
    return stopped_with_checkpoint;
  }

  void requeue() {
    try {
      // A job that is out of time by its first stretch would come back for ever, a step at a time.
      if (state_.step <= s_.report.resumed_from_step + 1) throw std::runtime_error("it made no progress; raise --time");
      requeue_job();
      s_.console.warn("the job is requeued");
    } catch (const std::runtime_error& error) {
      s_.console.warn(fmt::format("the job is not requeued: {}", error.what()));
    }
  }

  Session& s_;
  World& world_;
  RunState& state_;
  const Settings& settings_;
  std::deque<std::int64_t> pieces_;  ///< of each step that is left in the epoch
  std::int64_t stretch_ = 1;
  StopPolicy policy_{world_};
  Stop stop_ = Stop::no;
  bool save_due_ = false, summary_due_ = true;
  Clock::time_point saved_at_ = Clock::now();
  Shares& shares_ = s_.report.shares;
  std::optional<Observer> observer_;
};

}  // namespace

int train(Session& session) { return Loop(session).run(); }

}  // namespace yoke::trainer
