// Drives the all-reduce, local SGD and Adasum. Between sync intervals it also sees to a lost CUDA
// graph, --balance, the size of the buckets and the gradient noise scale.

#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <cmath>

#include "trainer/drivers/bucket_tuner.hpp"
#include "trainer/drivers/driver.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/tasks/batch_size.hpp"

namespace yoke::trainer {
namespace {

/// A graph has a copy of the passes for each micro-batch, and holds all their pixels.
constexpr std::int64_t most_micro_batches_in_graph = 64;
/// The gradients' norms are measured in one step of so many, unless a graph does it in all.
constexpr std::int64_t steps_between_norms = 8;
/// One step's norms are too noisy to be divided by each other.
constexpr std::int64_t norms_for_an_estimate = 4;

class SynchronousDriver final : public Driver {
 public:
  SynchronousDriver(TrainingJob& job, training::RunController& controller)
      : Driver(job, controller, job.classifier->timeline()) {
    prepare_loss(classifier_.loss(), weight_sync_ != nullptr ? world_.size() : 1);
    if (weight_sync_ != nullptr) weight_sync_->start();
    if (reducer_ != nullptr) settle_buckets();
  }

  void train_batches() override {
    load_rest_of_epoch();
    while (const auto batch = controller_.next_batch_size()) {
      check_storage();
      controller_.end_batch(train_step(batch));
      // The ranks can save or stop only while they have the same weights.
      if (weight_sync_ != nullptr && !synchronize_weights_if_due()) continue;
      if (controller_.sync_if_due() && job_.options.balance) rebalance();
    }
  }

  training::IntervalResult end_interval() override {
    auto result = Driver::end_interval();
    larger_batch_.add(result.timing.spans);
    if (tuner_) tune_buckets(*tuner_, result.timing.spans);
    if (steps_with_norms_ >= norms_for_an_estimate) estimate_noise();
    return result;
  }

  void on_interval() override { check_graph(); }

  void measure_for_verdict(Telemetry& telemetry) override {
    const auto local_batch = std::min(sharding_.largest(), job_.epoch_size());
    const auto cause = telemetry.verdict().cause;
    if (local_batch > settings_.micro_batch || (cause != "none" && cause != "slow_rank")) return;
    world_.progress("trying a larger batch", train_.step);
    const auto most = std::min(job_.recipe.safe_batch, job_.epoch_size()) / world_.size();
    const auto probe = std::bind_front(&Classifier::probe_batch, &classifier_);
    telemetry.workload().larger_batch = larger_batch_.run(world_, local_batch, most, probe);
  }

  /// Ranks with different hardware or thread counts may round Muon's matrix products differently.
  void gather_weights() override {
    if (settings_.optimizer != OptimizerKind::muon || weight_sync_ != nullptr) return;
    for (const auto& each : job_.network->parameters.in_order()) broadcast(world_.device(), each);
  }

  NamedTensors gather_optimizer_state() override {
    const auto& optimizer = classifier_.optimizer();
    return weight_sync_ == nullptr ? optimizer.state() : mean_over_ranks(optimizer);
  }

  [[nodiscard]] std::int64_t replayed_steps() const override {
    const auto* runner = classifier_.graph_runner();
    return runner != nullptr ? runner->replays() : 0;
  }

 private:
  void load_rest_of_epoch() {
    auto batches =
        rest_of_epoch([&](std::int64_t batch) { return sharding_.shard(batch, world_.rank()); });
    // A graph takes all of a step's micro-batches at its start.
    job_.loader->start(std::move(batches), settings_.augment, train_.epoch,
                       may_replay() && !micro_batches_.empty() ? micro_batches_.front() : 1);
    // The sync interval has begun, but this work is no part of its first training step.
    timeline_.start();
  }

  training::StepResult train_step(std::int64_t batch) {
    world_.progress("training", train_.step);
    auto step = step_after(0);
    step.micro_batches = micro_batches_.front();
    micro_batches_.pop_front();
    const bool is_full = batch == settings_.global_batch && sharding_.smallest() > 0;
    step.may_replay = is_full && may_replay();
    if (measures_noise_) {
      const bool measures = is_full && (may_replay() || train_.step % steps_between_norms == 0);
      reducer_->measure_norms(measures ? norms_ : at::Tensor());
      if (measures) ++steps_with_norms_;
    }
    const auto outcome = classifier_.train_step(step);
    losses_.push_back(outcome.loss);
    return {.learning_rate = step.learning_rate, .unreadable_samples = outcome.unreadable_samples};
  }

  bool synchronize_weights_if_due() {
    const bool is_last = controller_.next_batch_size() == 0;
    if (train_.step % settings_.parallel.sync_every != 0 && !is_last) return false;
    weight_sync_->synchronize();
    timeline_.end(Phase::exchange);
    return true;
  }

  [[nodiscard]] bool fits_a_graph() const {
    return sharding_.largest() <= most_micro_batches_in_graph * settings_.micro_batch;
  }

  /// All ranks have the same answer. It changes with a failed capture, and with --balance.
  [[nodiscard]] bool may_replay() const {
    const auto* runner = classifier_.graph_runner();
    return runner != nullptr && runner->failure().empty() && fits_a_graph();
  }

  void drop_graph() {
    if (auto* runner = classifier_.graph_runner()) runner->reset();
  }

  void rebalance() {
    const auto most = settings_.sync_bn ? settings_.micro_batch : settings_.global_batch;
    if (!sharding_.rebalance(controller_.telemetry().seconds_per_sample(), most)) return;
    drop_graph();
    load_rest_of_epoch();
  }

  void settle_buckets() {
    const auto& options = job_.options;
    if (options.bucket_bytes) reducer_->set_bucket_bytes(*options.bucket_bytes);
    if (!options.tunes_buckets || world_.size() == 1) return;
    if (state_.tuned_bucket_bytes == 0) {
      tuner_.emplace(reducer_->bucket_bytes(), reducer_->total_bytes());
      return;
    }
    reducer_->set_bucket_bytes(state_.tuned_bucket_bytes);
    job_.console.say(
        fmt::format("bucket {} KiB, as tuned before", state_.tuned_bucket_bytes >> 10));
  }

  void tune_buckets(BucketTuner& tuner, const std::vector<Span>& spans) {
    auto seconds = tuner.is_done() ? std::nullopt : tuner.add(spans);
    if (!seconds) return;
    world_.host().all_reduce({&*seconds, 1, DataType::float64}, Reduction::max, nullptr);
    tuner.advance(*seconds);
    drop_graph();
    reducer_->set_bucket_bytes(tuner.bytes());
    if (!tuner.is_done()) return;
    state_.tuned_bucket_bytes = tuner.bytes();
    job_.console.say(
        fmt::format("bucket {} KiB is the best of {} sizes, at {:.2f} times the speed "
                    "of the default",
                    tuner.bytes() >> 10, tuner.sizes(), tuner.gain()));
  }

  void estimate_noise() {
    const auto sums = norms_.to(at::kCPU, at::kDouble);
    all_reduce(world_.host(), sums);
    norms_.zero_();
    const auto of_ranks = sums[0].item<double>();
    const auto of_all = sums[1].item<double>() / world_.size();
    const auto steps = static_cast<double>(std::exchange(steps_with_norms_, 0));
    // In fp16, some gradients overflow.
    if (!std::isfinite(of_ranks / of_all)) return;
    const auto batch = static_cast<double>(settings_.global_batch);
    double squared_shares = 0;
    for (const auto local : sharding_.local_batches()) {
      squared_shares += std::pow(static_cast<double>(local) / batch, 2);
    }
    state_.noise.add(steps, of_ranks, of_all, squared_shares, batch);
  }

  /// Stops before a training step whose files the storage has failed to give, so that the run can
  /// be saved. That takes the ranks' agreement before each step, which they need anyway for a CUDA
  /// graph. Without one it would show a slow rank as slow data, so the loader throws instead.
  void check_storage() {
    if (!job_.data.files || (world_.size() > 1 && classifier_.graph_runner() == nullptr)) return;
    const auto failure = first_failure(world_, job_.loader->read_failure(micro_batches_.front()));
    if (failure.empty()) return;
    if (weight_sync_ != nullptr) weight_sync_->synchronize();
    controller_.fail_before_step(failure, 1);
  }

  /// Says once that the training steps have no CUDA graph, although they could have had one.
  void check_graph() {
    const auto* runner = classifier_.graph_runner();
    if (runner == nullptr || may_replay() || has_said_no_graph_) return;
    const auto& failure = runner->failure();
    // A step accumulates for lack of memory, so even --cuda-graph on lets it do without a graph.
    const bool accumulates = sharding_.largest() > settings_.micro_batch;
    if (!failure.empty() && job_.options.cuda_graph.value_or(false) && !accumulates) {
      controller_.fail(failure + ". Use --cuda-graph auto or off", 1);
    }
    has_said_no_graph_ = true;
    job_.console.say(failure.empty()
                         ? fmt::format("graph  none while a rank's step has over {} micro-batches",
                                       most_micro_batches_in_graph)
                         : "graph  none, as " + failure);
  }

  training::BatchSharding& sharding_ = *job_.sharding;
  Classifier& classifier_ = *job_.classifier;
  // Exactly one of these two is not null.
  step::Reducer* reducer_ = classifier_.reducer();
  const step::WeightSync* weight_sync_ = classifier_.weight_sync();
  LargerBatchTrial larger_batch_;
  std::optional<BucketTuner> tuner_;
  bool has_said_no_graph_ = false;

  /// The estimate needs gradients that are independent, which --sync-bn's are not.
  const bool measures_noise_ = reducer_ != nullptr && world_.size() > 1 && !settings_.sync_bn;
  const at::Tensor norms_ = at::zeros({2}, job_.device);
  std::int64_t steps_with_norms_ = 0;
};

}  // namespace

std::unique_ptr<Driver> make_synchronous_driver(TrainingJob& job,
                                                training::RunController& controller) {
  return std::make_unique<SynchronousDriver>(job, controller);
}

}  // namespace yoke::trainer
