// The trainer's front on the RunController. run() is the loop over the epochs, whose batches a
// Driver trains on. The overrides below it are what the controller calls back.

#include "trainer/drivers/training.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "runtime/torch/device/memory.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "trainer/drivers/driver.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/report/metrics_logger.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/report/verdict_notes.hpp"
#include "trainer/tasks/checkpoint.hpp"
#include "trainer/tasks/evaluation.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

constexpr auto best_file = "best.safetensors";

std::unique_ptr<Driver> make_driver(TrainingJob& job, training::RunController& controller) {
  if (job.stage) return make_pipeline_driver(job, controller);
  if (job.state.settings.parallel.is_async()) return make_asynchronous_driver(job, controller);
  return make_synchronous_driver(job, controller);
}

class TrainingLoop : private training::RunCallbacks {
 public:
  explicit TrainingLoop(TrainingJob& job)
      : job_(job),
        controller_(job.world, job.spec(), train_, *job.sharding, job.checkpointer, *this) {}

  void run() {
    bad_files_.recheck();
    state_.skipped_files = bad_files_.by_path();
    if (!controller_.start(controller_.is_finished() || job_.is_out_of_patience())) return;
    note_bad_files();
    std::optional<std::filesystem::path> board_folder;
    if (job_.options.tensorboard) board_folder = job_.checkpointer.path() / "tensorboard";
    logger_.emplace(world_, job_.console, state_, controller_, job_.epoch_size(), board_folder);
    do {
      controller_.begin_batches();
      driver_->train_batches();
      controller_.end_batches();
      if (state_.scored_step != train_.step) validate();
    } while (!job_.is_out_of_patience() && controller_.end_epoch());
    if (!controller_.is_finished()) {
      say(fmt::format("       ended early, after {} with no better accuracy",
                      counted(state_.epochs_since_best, "epoch")));
    }
    controller_.finish();
    show_results();
  }

 private:
  void show_results() {
    const auto& folder = job_.checkpointer.path();
    if (state_.class_scores.mean_accuracy()) {
      say("score  " + describe(state_.class_scores, state_.card.classes));
    }
    if (state_.best_step != train_.step && job_.checkpointer.folder().holds(best_file)) {
      say(fmt::format("best   {} correct at step {}; weights in {}", state_.best_correct,
                      state_.best_step, (folder / best_file).string()));
    }
    const auto score = describe(state_.score, job_.data.eval.size());
    const auto accuracy = state_.score.total > 0 ? "accuracy " + score + "; " : "";
    say(fmt::format("done   {}weights in {}", accuracy, (folder / RunFolder::model_file).string()));
  }

  /// Scores the network with the ranks' common statistics, and leaves it as it was.
  Evaluation::Result score_network() {
    const auto& statistics = job_.network->parameters.statistics();
    const auto own_statistics = statistics.clone();
    statistics.copy_(common_statistics(job_, statistics));
    Evaluation evaluation{world_,
                          *job_.network,
                          *job_.loader,
                          job_.chooser->kernels(),
                          settings_.micro_batch,
                          settings_.precision};
    if (job_.stage) {
      evaluation.through_pipeline = std::bind_front(&PipelineStage::evaluate, job_.stage.get());
    }
    auto result = evaluation.score(job_.data.eval, std::ssize(job_.data.classes),
                                   [&] { return controller_.wants_stop(); });
    statistics.copy_(own_statistics);
    return result;
  }

  void validate() {
    world_.progress("validation", train_.step);
    Evaluation::Result result;
    if (const auto* average = job_.average()) {
      average->lend([&] { result = score_network(); });
    } else {
      result = score_network();
    }
    const auto& [score, classes, failure, interrupted, overflowed] = result;
    if (!failure.empty()) controller_.fail(failure, 1);
    note_bad_files();
    if (interrupted) controller_.stop_validation();
    if (overflowed) {
      job_.console.warn("warning: " + describe_overflow(settings_.precision) +
                        ". Validation counts those as wrong");
    }

    state_.score = score;
    state_.class_scores = classes;
    state_.scored_step = train_.step;
    const bool is_best = score.total > 0 && score.correct > state_.best_correct;
    if (is_best) {
      state_.best_correct = score.correct;
      state_.best_step = train_.step;
      state_.epochs_since_best = 0;
    } else if (train_.position == job_.epoch_size()) {
      ++state_.epochs_since_best;
    }
    if (score.total > 0) controller_.log_score(score);
    controller_.write_or_fail([&] { logger_->log_validation(job_.data.eval.size()); });
    if (is_best && job_.checkpointer.find_non_finite_parameter(*this).empty()) {
      job_.checkpointer.folder().write(best_file, gather_model_file());
    }
  }

  void note_bad_files() {
    if (!job_.data.files) return;
    bad_files_.add(job_.loader->take_bad_files());
    const auto excess = bad_files_.excess_of_run([&] { return controller_.wants_stop(); });
    state_.skipped_files = bad_files_.by_path();
    if (!excess.empty()) controller_.fail(excess, 2);
  }

  void begin_interval() override { driver_->begin_interval(); }
  training::IntervalResult end_interval() override { return driver_->end_interval(); }

  void on_interval(const training::IntervalReport& report) override {
    driver_->on_interval();
    controller_.write_or_fail([&] { logger_->log_interval(report); });
    // The first interval may already have met pixels that deserve a warning.
    const bool first = !std::exchange(has_had_interval_, true);
    if (first || report.unreadable_samples > 0) note_bad_files();
  }

  void measure_for_verdict(Telemetry& telemetry) override {
    driver_->measure_for_verdict(telemetry);
  }
  std::vector<std::string> amend_verdict(Verdict& verdict) const override {
    return amend(verdict, state_, controller_.telemetry());
  }
  std::string summary_keys() override {
    return trainer::summary_keys(state_, job_.batch_limit(), driver_->replayed_steps());
  }

  void synchronize() override {
    driver_->gather_weights();
    yoke::synchronize(job_.device);
  }
  std::string find_non_finite_parameter() override {
    const OnTheHost on_the_host;
    return step::first_non_finite(job_.network->parameters.named());
  }
  std::string weights_digest() override {
    const OnTheHost on_the_host;
    return digest(job_.network->parameters.named());
  }
  std::function<Checkpoint()> gather_checkpoint() override {
    return trainer::gather_checkpoint(job_, driver_->gather_optimizer_state());
  }
  std::function<std::string()> gather_model_file() override {
    return trainer::gather_model_file(job_);
  }
  [[nodiscard]] std::int64_t best_step() const override { return state_.best_step; }
  void say(const std::string& line) override { job_.console.say(line); }

  TrainingJob& job_;
  World& world_ = job_.world;
  RunState& state_ = job_.state;
  training::TrainState& train_ = state_.train;
  const Settings& settings_ = state_.settings;
  training::RunController controller_;
  std::unique_ptr<Driver> driver_ = make_driver(job_, controller_);
  BadFiles bad_files_{world_, job_.data, job_.console};
  std::optional<MetricsLogger> logger_;
  bool has_had_interval_ = false;
};

}  // namespace

void train(TrainingJob& job) { TrainingLoop(job).run(); }

}  // namespace yoke::trainer
