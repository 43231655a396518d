// DataParallel is a front on the RunController. The program's own loops drive it:
//
//     next_epoch        ends the epoch before it, whose last lines have now run; may save or stop
//       before_batch    ends the batch before it, and may end a sync interval, save or stop
//       begin_batch     follows once the program's loader has the batch
//         backward and step, or train_step, which are a ProgramStep's
//       after_batches   ends the last batch and sync interval, and unifies the buffers
//     finish            follows the last epoch, or a break out of the loop
//
// Caveat: the program marks neither its data loading nor its progress. An OperationWatch stands in
// for such marks. It is on outside the forward and backward passes, where it costs little.

#include "yoke/torch/data_parallel.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <utility>

#include "runtime/torch/data_parallel/module_callbacks.hpp"
#include "runtime/torch/data_parallel/operation_watch.hpp"
#include "runtime/torch/data_parallel/program_step.hpp"
#include "runtime/torch/data_parallel/start_up.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "runtime/training/run_controller.hpp"

namespace yoke {

using data_parallel::require;

class DataParallel::Run {
 public:
  Run(World& world, const torch::nn::Module& module, const DataParallel::Optimizers& optimizers,
      DataParallelOptions options)
      : world_(world),
        options_(std::move(options)),
        optimizers_(optimizers, options_),
        replica_(world, module, optimizers_.parameters()),
        checkpointer_(world, check_and_name_folder(world, replica_, optimizers_, options_)),
        stored_(start_or_resume(world, checkpointer_, replica_, optimizers_, options_)),
        sharding_(stored_.global_batch, world.size(), training::library_policy),
        callbacks_(world, replica_, optimizers_, stored_,
                   sharding_.buffer_weight(stored_.samples, world.rank())),
        step_(world, replica_, optimizers_, callbacks_.timeline(), options_.compress) {}

  ~Run() {
    if (supervised_before_ && std::uncaught_exceptions() == 0) end_supervision();
  }

  std::optional<std::int64_t> next_epoch() {
    if (where_ == Where::before_run) {
      start();
    } else if (where_ != Where::after_run) {
      watch_.turn(false);
      where_ = Where::between_epochs;
      controller_->end_epoch();
    }
    if (where_ == Where::after_run || has_ended()) return std::nullopt;
    where_ = Where::before_batches;
    seed_generators({stored_.seed, static_cast<std::uint64_t>(state_.epoch), 0});
    watch_.turn(true);
    return state_.epoch;
  }

  void finish() {
    if (where_ == Where::after_run) return;
    watch_.turn(false);
    if (where_ != Where::between_epochs) state_.next_epoch();  // The program has left the loop.
    stored_.done_epochs = options_.epochs;
    controller_->finish();
    world_.say("done   weights in " + (checkpointer_.path() / RunFolder::model_file).string());
    where_ = Where::after_run;
    end_supervision();
  }

  [[nodiscard]] std::vector<at::Tensor> indices() const {
    const Random random{stored_.seed, static_cast<std::uint64_t>(state_.epoch)};
    const auto order = options_.shuffle ? at::tensor(shuffled(stored_.samples, random), at::kLong)
                                        : at::arange(stored_.samples, at::kLong);
    std::vector<at::Tensor> batches;
    auto position = state_.position;
    if (where_ == Where::in_batch) position += step_.batch_size();
    while (const auto size = training::batch_size_at(position, stored_.samples,
                                                     stored_.global_batch, options_.drop_last)) {
      const auto [first, count] = sharding_.shard_or_stand_in(size, world_.rank());
      batches.push_back(order.narrow(0, position + first, count));
      position += size;
    }
    return batches;
  }

  void before_batch() {
    if (where_ == Where::before_batches) {
      controller_->begin_batches();
    } else {
      require(where_ == Where::in_batch,
              "batches() goes inside the loop over epochs(), once in each");
      end_batch();
      controller_->sync_if_due();
    }
    where_ = Where::between_batches;
    world_.progress("training", state_.step);
    seed_generators({stored_.seed, static_cast<std::uint64_t>(samples_before_batch()), 1,
                     static_cast<std::uint64_t>(world_.rank())});
    loading_ = true;
    watch_.turn(true);
  }

  bool begin_batch(bool loader_has_one) {
    const auto size = controller_->next_batch_size();
    require(loader_has_one == (size > 0),
            "the loader does not give this rank's batches; make it with yoke::Sampler, and without "
            "drop_last");
    if (size == 0) return false;
    const auto own = static_cast<double>(sharding_.shard(size, world_.rank()).count);
    step_.begin_batch({.size = size,
                       .full = size == stored_.global_batch,
                       .weight = own / static_cast<double>(sharding_.loss_divisor(size)),
                       .samples_seen = state_.samples_seen},
                      controller_->is_accumulating());
    where_ = Where::in_batch;
    return true;
  }

  void after_batches() {
    if (where_ == Where::in_batch) end_batch();
    where_ = Where::after_batches;
    end_loading();
    if (state_.step == 0 && state_.epoch == 0) {
      world_.say(
          "warning: an epoch has had no step(), so no learning rate is scaled and nothing is "
          "saved; use DataParallel's step() in place of the optimizer's");
    }
    controller_->end_batches();
    world_.progress("the end of an epoch", state_.step);
    watch_.turn(true);
  }

  at::Tensor backward(const at::Tensor& loss, bool retain_graph) {
    require(where_ == Where::in_batch, "backward() goes inside the loop over batches()");
    end_loading();
    return step_.backward(loss, retain_graph);
  }

  at::Tensor step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure) {
    require(where_ == Where::in_batch, "step() goes inside the loop over batches()");
    end_loading();
    auto loss = step_.step(optimizer, closure);
    watch_.turn(true);
    return loss;
  }

  at::Tensor train_step(const std::vector<at::Tensor>& inputs, const LossFunction& loss,
                        const TrainStepOptions& options) {
    require(where_ == Where::in_batch, "train_step() goes inside the loop over batches()");
    end_loading();
    auto global_loss = step_.train_step(inputs, loss, options);
    watch_.turn(true);
    return global_loss;
  }

  [[nodiscard]] std::int64_t steps() const { return state_.step + (step_.has_stepped() ? 1 : 0); }

  [[nodiscard]] double fraction_done() const {
    const auto all = static_cast<double>(options_.epochs * stored_.samples);
    return std::min(1.0, static_cast<double>(samples_before_batch()) / all);
  }

 private:
  enum class Where {
    before_run,
    between_epochs,
    before_batches,
    between_batches,
    in_batch,
    after_batches,
    after_run
  };

  [[nodiscard]] bool has_ended() const {
    return std::max(state_.epoch, stored_.done_epochs) >= options_.epochs;
  }

  [[nodiscard]] std::int64_t samples_before_batch() const {
    return state_.epoch * stored_.samples + state_.position;
  }

  [[nodiscard]] training::RunSpec spec() const {
    return {
        .model = replica_.name(),
        .parameters = replica_.parameter_count(),
        .peak_learning_rate = optimizers_.peak_learning_rate(),
        .epochs = options_.epochs,
        .epoch_size = stored_.samples,
        .drop_last = options_.drop_last,
        .policy = training::library_policy,
        .validation = training::Validation::opaque,
        .pace = {options_.checkpoint_steps, options_.checkpoint_period, options_.requeue},
        .workload = {.names = {".global_batch", ".compress = true", "", ".checkpoint_period",
                               ".out"},
                     .gradient_bytes = step_.gradient_bytes(),
                     .compressed = options_.compress,
                     .times_loading = false},
        .trace = options_.trace,
        .advice = {.more_epochs = "raise .epochs",
                   .resume = "run it again with the folder",
                   .divergence =
                       "Lower the learning rate, clip the gradients, or lengthen .warmup_epochs"}};
  }

  void start() {
    supervised_before_ = world_.supervise(true);
    controller_.emplace(world_, spec(), state_, sharding_, checkpointer_, callbacks_);
    where_ = Where::between_epochs;
    if (controller_->start(has_ended())) return;
    where_ = Where::after_run;
    end_supervision();
  }

  void end_supervision() { world_.supervise(*std::exchange(supervised_before_, std::nullopt)); }

  void seed_generators(Random random) {
    step::seed_generator(at::kCPU, random.next());
    if (!replica_.device().is_cpu()) step::seed_generator(replica_.device(), random.next());
  }

  /// Counts any operation as progress, so that a long validation is no hang. The first operation on
  /// a parameter ends the loading of the batch.
  void observe(c10::ArrayRef<const c10::IValue> inputs) {
    world_.progress();
    const auto is_parameter = [&](const c10::IValue& input) { return replica_.is_used_by(input); };
    if (loading_ && std::ranges::any_of(inputs, is_parameter)) {
      loading_ = false;
      callbacks_.timeline().end(Phase::data);
    }
    const bool in_forward_pass = !loading_ && where_ == Where::in_batch && !step_.has_stepped() &&
                                 at::GradMode::is_enabled();
    if (in_forward_pass) watch_.turn(false);
  }

  void end_loading() {
    loading_ = false;
    watch_.turn(false);
  }

  void end_batch() {
    watch_.turn(false);
    const auto update = step_.end_batch();
    if (!update) return controller_->end_batch(std::nullopt);
    controller_->end_batch(training::StepResult{update->learning_rate, update->loss.defined()});
    callbacks_.add_step(update->loss, update->replayed);
  }

  World& world_;
  const DataParallelOptions options_;
  data_parallel::Optimizers optimizers_;
  data_parallel::Replica replica_;
  training::Checkpointer checkpointer_;
  data_parallel::StoredState stored_;
  training::TrainState& state_ = stored_.train;
  training::BatchSharding sharding_;
  data_parallel::ModuleCallbacks callbacks_;
  data_parallel::ProgramStep step_;
  data_parallel::OperationWatch watch_{[this](auto inputs) { observe(inputs); }};
  std::optional<training::RunController> controller_;
  std::optional<bool> supervised_before_;

  Where where_ = Where::before_run;
  bool loading_ = false;  ///< The batch has not reached the model yet.
};

DataParallel::DataParallel(World& world, torch::nn::Module& module, const Optimizers& optimizers,
                           const DataParallelOptions& options)
    : run_(std::make_unique<Run>(world, module, optimizers, options)) {}

DataParallel::~DataParallel() = default;

Loop<std::int64_t> DataParallel::epochs() {
  return {[this] { return run_->next_epoch(); }, [this] { run_->finish(); }};
}

Loop<at::Tensor> DataParallel::batches() {
  auto next = [this, all = indices(),
               taken = std::size_t{0}]() mutable -> std::optional<at::Tensor> {
    before_batch();
    if (!begin_batch(taken < all.size())) return std::nullopt;
    return all[taken++];
  };
  return {std::move(next), [this] { after_batches(); }};
}

at::Tensor DataParallel::backward(const at::Tensor& loss, bool retain_graph) {
  return run_->backward(loss, retain_graph);
}

at::Tensor DataParallel::step(torch::optim::Optimizer& optimizer,
                              const std::function<at::Tensor()>& closure) {
  return run_->step(optimizer, closure);
}

at::Tensor DataParallel::train_step(const std::vector<at::Tensor>& inputs, const LossFunction& loss,
                                    const TrainStepOptions& options) {
  return run_->train_step(inputs, loss, options);
}

std::vector<at::Tensor> DataParallel::indices() const { return run_->indices(); }
std::int64_t DataParallel::steps() const { return run_->steps(); }
double DataParallel::fraction_done() const { return run_->fraction_done(); }
void DataParallel::before_batch() { run_->before_batch(); }
bool DataParallel::begin_batch(bool loader_has_one) { return run_->begin_batch(loader_has_one); }
void DataParallel::after_batches() { run_->after_batches(); }

}  // namespace yoke
