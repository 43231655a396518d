#include "runtime/torch/data_parallel/run.hpp"

#include <ATen/SequenceNumber.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <utility>

#include "runtime/torch/data_parallel/start_up.hpp"
#include "runtime/torch/step/numerics.hpp"

namespace yoke::data_parallel {

Run::Run(World& world, ProgramModel& model, std::vector<ProgramOptimizer*> optimizers,
         DataParallelOptions options)
    : world_(world),
      options_(std::move(options)),
      optimizers_(std::move(optimizers), options_),
      replica_(world, model, optimizers_.parameters()),
      checkpointer_(world, check_and_name_folder(world, replica_, optimizers_, options_)),
      stored_(start_or_resume(world, checkpointer_, replica_, optimizers_, options_)),
      sharding_(stored_.global_batch, world.size(), training::library_policy),
      callbacks_(world, replica_, optimizers_, stored_,
                 sharding_.buffer_weight(stored_.samples, world.rank())),
      step_(world, replica_, optimizers_, callbacks_.timeline(), options_.compress) {}

Run::~Run() {
  if (supervised_before_ && std::uncaught_exceptions() == 0) end_supervision();
}

std::optional<std::int64_t> Run::next_epoch() {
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

void Run::finish() {
  if (where_ == Where::after_run) return;
  watch_.turn(false);
  if (where_ != Where::between_epochs) state_.next_epoch();  // The program has left the loop.
  stored_.done_epochs = options_.epochs;
  controller_->finish();
  world_.say("done   weights in " + (checkpointer_.path() / RunFolder::model_file).string());
  world_.progress("the code after a run", state_.step);
  where_ = Where::after_run;
  end_supervision();
}

std::vector<at::Tensor> Run::indices() const {
  const Random random{stored_.seed, static_cast<std::uint64_t>(state_.epoch)};
  const auto order = options_.shuffle ? at::tensor(shuffled(stored_.samples, random), at::kLong)
                                      : at::arange(stored_.samples, at::kLong);
  std::vector<at::Tensor> batches;
  auto position = state_.position;
  if (where_ == Where::in_batch) position += step_.batch_size();
  while (const auto size = training::batch_size_at(position, stored_.samples, stored_.global_batch,
                                                   options_.drop_last)) {
    const auto [first, count] = sharding_.shard_or_stand_in(size, world_.rank());
    batches.push_back(order.narrow(0, position + first, count));
    position += size;
  }
  return batches;
}

void Run::before_batch() {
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
  nodes_before_batch_ = at::sequence_number::peek();
  watch_.turn(true);
}

bool Run::begin_batch(bool loader_has_one) {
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

void Run::after_batches() {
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

at::Tensor Run::backward(const at::Tensor& loss, bool retain_graph, const at::Tensor& scale) {
  require(where_ == Where::in_batch, "backward() goes inside the loop over batches()");
  end_loading();
  return step_.backward(loss, retain_graph, scale);
}

at::Tensor Run::step(std::size_t optimizer, const Closure& closure) {
  require(where_ == Where::in_batch, "step() goes inside the loop over batches()");
  end_loading();
  auto loss = step_.step(optimizer, closure);
  watch_.turn(true);
  return loss;
}

at::Tensor Run::train_step(const std::vector<at::Tensor>& inputs,
                           const DataParallel::LossFunction& loss, std::size_t loss_id,
                           const TrainStepOptions& options) {
  require(where_ == Where::in_batch, "train_step() goes inside the loop over batches()");
  end_loading();
  auto global_loss = step_.train_step(inputs, loss, loss_id, options);
  watch_.turn(true);
  return global_loss;
}

void Run::log_metric(const std::string& name, double value) {
  if (where_ == Where::before_run || where_ == Where::after_run) return;
  controller_->log_metric(steps(), name, value);
}

std::int64_t Run::batches_per_epoch() const {
  const auto rounding = options_.drop_last ? 0 : stored_.global_batch - 1;
  return (stored_.samples + rounding) / stored_.global_batch;
}

double Run::fraction_done() const {
  const auto all = static_cast<double>(options_.epochs * stored_.samples);
  return std::min(1.0, static_cast<double>(samples_before_batch()) / all);
}

bool Run::has_ended() const {
  return std::max(state_.epoch, stored_.done_epochs) >= options_.epochs;
}

std::int64_t Run::samples_before_batch() const {
  return state_.epoch * stored_.samples + state_.position;
}

training::RunSpec Run::spec() const {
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
      .workload = {.names = {".global_batch", ".compress = true", "", ".checkpoint_period", ".out"},
                   .gradient_bytes = step_.gradient_bytes(),
                   .compressed = options_.compress,
                   .times_loading = false},
      .trace = options_.trace,
      .advice = {
          .more_epochs = "raise .epochs",
          .resume = "run it again with the folder",
          .divergence = "Lower the learning rate, clip the gradients, or lengthen .warmup_epochs"}};
}

void Run::start() {
  supervised_before_ = world_.supervise(true);
  controller_.emplace(world_, spec(), state_, sharding_, checkpointer_, callbacks_);
  where_ = Where::between_epochs;
  if (controller_->start(has_ended())) return;
  where_ = Where::after_run;
  end_supervision();
}

void Run::end_supervision() { world_.supervise(*std::exchange(supervised_before_, std::nullopt)); }

void Run::seed_generators(Random random) {
  step::seed_generator(at::kCPU, random.next());
  if (!replica_.device().is_cpu()) step::seed_generator(replica_.device(), random.next());
}

/// Counts any operation as progress, so that a long validation is no hang. The first operation on
/// a parameter ends the loading of the batch. So does autograd's first node, since a compiled model
/// may use its parameters in no operation.
void Run::observe(c10::ArrayRef<const c10::IValue> inputs) {
  world_.progress();
  const auto is_parameter = [&](const c10::IValue& input) { return replica_.is_used_by(input); };
  const bool has_graph = at::sequence_number::peek() != nodes_before_batch_;
  if (loading_ && (has_graph || std::ranges::any_of(inputs, is_parameter))) {
    loading_ = false;
    callbacks_.timeline().end(Phase::data);
  }
  const bool in_forward_pass =
      !loading_ && where_ == Where::in_batch && !step_.has_stepped() && at::GradMode::is_enabled();
  if (in_forward_pass) watch_.turn(false);
}

void Run::end_loading() {
  loading_ = false;
  watch_.turn(false);
}

void Run::end_batch() {
  watch_.turn(false);
  const auto update = step_.end_batch();
  if (!update) return controller_->end_batch(std::nullopt);
  controller_->end_batch(training::StepResult{update->learning_rate, update->loss.defined()});
  callbacks_.add_step(update->loss, update->replayed);
}

}  // namespace yoke::data_parallel
