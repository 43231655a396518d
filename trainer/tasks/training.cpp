// The trainer's front on the RunController. run() is the loop, and the overrides below it are what
// the controller calls back. What happens between sync intervals besides saving and stopping is
// here too: bad files, a lost CUDA graph, and --balance.

#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include "base/text.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "runtime/training/run_controller.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/report/metrics_logger.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/tasks/batch_size.hpp"
#include "trainer/tasks/checkpoint.hpp"
#include "trainer/tasks/evaluation.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

/// A graph has a copy of the passes for each micro-batch, and holds all their pixels.
constexpr std::int64_t most_micro_batches_in_graph = 64;
constexpr auto best_file = "best.safetensors";

class TrainingLoop : private training::RunCallbacks {
 public:
  explicit TrainingLoop(TrainingJob& job)
      : job_(job), controller_(job.world, job.spec(), train_, sharding_, job.checkpointer, *this) {}

  void run() {
    bad_files_.recheck();
    state_.skipped_files = bad_files_.by_path();
    if (!controller_.start(controller_.is_finished() || job_.is_out_of_patience())) return;
    note_bad_files();
    std::optional<std::filesystem::path> board_folder;
    if (job_.options.tensorboard) board_folder = job_.checkpointer.path() / "tensorboard";
    logger_.emplace(world_, job_.console, state_, controller_, job_.epoch_size(), board_folder);
    const auto divisor = sharding_.loss_divisor(settings_.global_batch);
    classifier_.set_sample_weight(1 / static_cast<double>(divisor));
    if (settings_.balanced_classes) classifier_.balance_classes(job_.data);
    do {
      controller_.begin_batches();
      load_rest_of_epoch();
      while (const auto batch = controller_.next_batch_size()) {
        check_storage();
        controller_.end_batch(train_step(batch));
        if (controller_.sync_if_due() && job_.options.balance) rebalance();
      }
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

  /// All ranks shuffle alike, and each takes its part of every global batch.
  void load_rest_of_epoch() {
    const auto size = job_.epoch_size();
    auto order = shuffled(size, {static_cast<std::uint64_t>(settings_.seed),
                                 static_cast<std::uint64_t>(train_.epoch), 0});
    for (auto& index : order) index = job_.data.train[index];
    std::deque<Samples> batches;
    micro_batches_.clear();
    for (auto position = train_.position; position < size; position += settings_.global_batch) {
      const auto batch = std::min(settings_.global_batch, size - position);
      const auto [first, count] = sharding_.shard(batch, world_.rank());
      const auto own = std::span(order).subspan(position + first, count);
      micro_batches_.push_back(append_micro_batches(batches, own, settings_.micro_batch));
    }
    // A graph takes all of a step's micro-batches at its start.
    const bool replays = classifier_.graph_runner() != nullptr && fits_a_graph() && !graph_lost_;
    job_.loader->start(std::move(batches), settings_.augment, train_.epoch,
                       replays && !micro_batches_.empty() ? micro_batches_.front() : 1);
    // The sync interval has begun, but this work is no part of its first training step.
    classifier_.timeline().start();
  }

  training::StepResult train_step(std::int64_t batch) {
    world_.progress("training", train_.step);
    const auto& schedule = settings_.schedule;
    const auto done = train_.epoch * job_.epoch_size() + train_.position;
    const Classifier::Step step{
        .number = train_.step,
        .micro_batches = micro_batches_.front(),
        .learning_rate = schedule.rate_after(done),
        .run_fraction = static_cast<double>(done) / static_cast<double>(schedule.total_samples),
        .regular = batch == settings_.global_batch && sharding_.smallest() > 0 && fits_a_graph()};
    micro_batches_.pop_front();
    const auto outcome = classifier_.train_step(step);
    losses_.push_back(outcome.loss);
    return {.learning_rate = step.learning_rate, .unreadable_samples = outcome.unreadable_samples};
  }

  [[nodiscard]] bool fits_a_graph() const {
    return sharding_.largest() <= most_micro_batches_in_graph * settings_.micro_batch;
  }

  void rebalance() {
    const auto most = settings_.sync_bn ? settings_.micro_batch : settings_.global_batch;
    if (!sharding_.rebalance(controller_.telemetry().seconds_per_sample(), most)) return;
    if (auto* runner = classifier_.graph_runner()) runner->reset();
    load_rest_of_epoch();
  }

  /// Scores the network with the ranks' common statistics, and leaves it as it was.
  Evaluation::Result score_network() {
    const auto& statistics = job_.network->parameters.statistics();
    const auto own_statistics = statistics.clone();
    statistics.copy_(common_statistics(job_, statistics));
    const Evaluation evaluation{world_,
                                *job_.network,
                                *job_.loader,
                                job_.chooser->kernels(),
                                settings_.micro_batch,
                                settings_.precision};
    auto result = evaluation.score(job_.data.eval, std::ssize(job_.data.classes),
                                   [&] { return controller_.wants_stop(); });
    statistics.copy_(own_statistics);
    return result;
  }

  void validate() {
    world_.progress("validation", train_.step);
    Evaluation::Result result;
    if (const auto* average = classifier_.average()) {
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
    controller_.write_or_fail([&] {
      if (result.score.total > 0) job_.checkpointer.folder().add_score(result.score);
      logger_->log_validation(job_.data.eval.size());
    });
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

  /// Stops before a training step whose files the storage has failed to give, so that the run can
  /// be saved. That takes the ranks' agreement before each step, which they need anyway for a CUDA
  /// graph. Without one it would show a slow rank as slow data, so the loader throws instead.
  void check_storage() {
    if (!job_.data.files || (world_.size() > 1 && classifier_.graph_runner() == nullptr)) return;
    const auto failure = first_failure(world_, job_.loader->read_failure(micro_batches_.front()));
    if (!failure.empty()) controller_.fail_before_step(failure, 1);
  }

  /// Says once that the training steps have no CUDA graph, although they could have had one.
  void check_graph() {
    const auto* runner = classifier_.graph_runner();
    if (runner == nullptr || graph_lost_) return;
    const auto& failure = runner->failure();
    // A step accumulates for lack of memory, so even --cuda-graph on lets it do without a graph.
    const bool accumulates = sharding_.largest() > settings_.micro_batch;
    if (!failure.empty() && job_.options.cuda_graph.value_or(false) && !accumulates) {
      controller_.fail(failure + ". Use --cuda-graph auto or off", 1);
    }
    graph_lost_ = !failure.empty() || !fits_a_graph();
    if (!graph_lost_) return;
    say(failure.empty() ? fmt::format("graph  none while a rank's step has over {} micro-batches",
                                      most_micro_batches_in_graph)
                        : "graph  none, as " + failure);
  }

  void begin_interval() override { classifier_.timeline().start(); }

  training::IntervalResult end_interval() override {
    // The losses are stacked before the host waits, so that the device need not wait for it.
    const auto stacked = losses_.empty() ? at::Tensor() : at::stack(std::exchange(losses_, {}));
    training::IntervalResult result{{classifier_.timeline().take()}};
    if (!stacked.defined()) return result;
    const auto on_host = stacked.to(at::kCPU, at::kDouble);
    std::copy_n(on_host.const_data_ptr<double>(), on_host.numel(),
                std::back_inserter(result.losses));
    if (job_.data.files) {
      std::tie(result.timing.reading, result.timing.decoding) = job_.data.files->take_times();
    }
    larger_batch_.add(result.timing.spans);
    return result;
  }

  void on_interval(const training::IntervalReport& report) override {
    check_graph();
    controller_.write_or_fail([&] { logger_->log_interval(report); });
    // The first interval may already have met pixels that deserve a warning.
    const bool first = !std::exchange(has_had_interval_, true);
    if (first || report.unreadable_samples > 0) note_bad_files();
  }

  void measure_for_verdict(Telemetry& telemetry) override {
    const auto local_batch = std::min(sharding_.largest(), job_.epoch_size());
    if (local_batch > settings_.micro_batch || telemetry.verdict().cause != "none") return;
    world_.progress("trying a larger batch", train_.step);
    const auto most = std::min(job_.recipe.safe_batch, job_.epoch_size()) / world_.size();
    const auto probe = std::bind_front(&Classifier::probe_batch, &classifier_);
    telemetry.workload().larger_batch = larger_batch_.run(world_, local_batch, most, probe);
  }

  std::string summary_keys() override {
    const auto* runner = classifier_.graph_runner();
    return trainer::summary_keys(state_, job_.batch_limit(),
                                 runner != nullptr ? runner->replays() : 0);
  }

  void synchronize() override { yoke::synchronize(job_.device); }
  std::string find_non_finite_parameter() override {
    return step::first_non_finite(job_.network->parameters.named());
  }
  std::string weights_digest() override { return digest(job_.network->parameters.named()); }
  std::function<Checkpoint()> gather_checkpoint() override {
    return trainer::gather_checkpoint(job_);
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
  training::BatchSharding& sharding_ = *job_.sharding;
  Classifier& classifier_ = *job_.classifier;
  training::RunController controller_;
  BadFiles bad_files_{world_, job_.data, job_.console};
  std::optional<MetricsLogger> logger_;
  LargerBatchTrial larger_batch_;
  std::deque<std::int64_t> micro_batches_;  ///< Each step that is left in the epoch has so many.
  std::vector<at::Tensor> losses_;          ///< These are of the sync interval's steps.
  bool graph_lost_ = false;
  bool has_had_interval_ = false;
};

}  // namespace

void train(TrainingJob& job) { TrainingLoop(job).run(); }

}  // namespace yoke::trainer
