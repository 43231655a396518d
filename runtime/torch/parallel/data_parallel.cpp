// The program's loops drive this. In each epoch:
//
//   next_epoch      ends the epoch before it, whose own last lines have now run; may save or stop
//   before_batch    ends the batch before it; if that ends one of the Pacer's stretches, may save or stop
//   begin_batch     once the loader has the batch
//     backward, step
//   after_batches   ends the last batch and stretch, and unifies the buffers
//
// A checkpoint holds no gradients, so one is made only after a batch that had a step.

#include "yoke/torch/data_parallel.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <cmath>

#include "runtime/torch/parallel/keeper.hpp"
#include "runtime/torch/parallel/operation_watch.hpp"
#include "runtime/torch/parallel/untidy_sum.hpp"
#include "yoke/pacer.hpp"
#include "yoke/torch/timeline.hpp"

namespace yoke {

using namespace parallel;

class DataParallel::Run {
 public:
  Run(World& world, const torch::nn::Module& module, const DataParallel::Optimizers& optimizers,
      DataParallelOptions options)
      : world_(world),
        options_(std::move(options)),
        optimizers_(optimizers, options_),
        replica_(world, module, optimizers_.parameters()) {}

  ~Run() {
    if (supervised_before_ && std::uncaught_exceptions() == 0) world_.supervise(*supervised_before_);
  }

  std::optional<std::int64_t> next_epoch() {
    if (where_ == Where::before_run) {
      start();
    } else if (where_ != Where::after_run) {
      end_epoch();
      if (course_.epoch < options_.epochs) act();
    }
    if (where_ == Where::after_run || is_over()) return std::nullopt;
    where_ = Where::before_batches;
    return course_.epoch;
  }

  void finish() {
    if (where_ == Where::after_run) return;
    if (where_ != Where::between_epochs) end_epoch();
    course_.done_epochs = options_.epochs;
    conclude("done");
    world_.say(fmt::format("done   weights in {}", (folder_.path() / RunFolder::model_file).string()));
    where_ = Where::after_run;
    world_.supervise(*std::exchange(supervised_before_, std::nullopt));
  }

  [[nodiscard]] std::vector<at::Tensor> indices() const {
    const auto epoch = static_cast<std::uint64_t>(course_.epoch);
    const auto order = options_.shuffle
                           ? at::tensor(shuffled(course_.samples, Random({course_.seed, epoch})), at::kLong)
                           : at::arange(course_.samples, at::kLong);
    std::vector<at::Tensor> batches;
    for (std::int64_t at = course_.position + batch_.size, size = 0; (size = batch_at(at)) > 0; at += size) {
      const auto [first, count] = part_of(size, course_.global_batch, world_.rank(), world_.size()).range;
      batches.push_back(order.narrow(0, at + first, count));
    }
    return batches;
  }

  void before_batch() {
    if (where_ == Where::before_batches) {
      note_pause(Phase::validation);
      begin_stretch();
    } else {
      require(where_ == Where::in_batch, "batches() goes inside the loop over epochs(), once in each");
      end_batch();
      if (settled_ && course_.step >= stretch_end_ && batch_at(course_.position) > 0) {
        end_stretch(false);
        act();
        begin_stretch();
      }
    }
    where_ = Where::between_batches;
    world_.progress("training", course_.step);
    seed_generators();
    loading_ = true;
    watch_.turn(true);
  }

  bool begin_batch(bool loader_has_one) {
    const auto size = batch_at(course_.position);
    require(loader_has_one == (size > 0),
            "the loader does not give this rank's batches; make it with yoke::Sampler, and without drop_last");
    if (size == 0) return false;
    const auto part = part_of(size, course_.global_batch, world_.rank(), world_.size());
    // What has accumulated since the last sum came from full batches, and keeps their weight.
    if (batch_.summed || size == course_.global_batch || batches_ == 0) weight_ = part.weight;
    batch_ = {size, part.weight};
    if (part.weight > 0) own_samples_ += part.range.count;
    ++batches_;
    where_ = Where::in_batch;
    return true;
  }

  void after_batches() {
    if (where_ == Where::in_batch) end_batch();
    where_ = Where::after_batches;
    loading_ = false;
    course_.position = course_.samples;
    end_stretch(true);
    if (course_.step == 0 && course_.epoch == 0) {
      world_.say(
          "warning: an epoch has had no step(), so no rate is scaled and nothing is saved; use DataParallel's in place "
          "of the optimizer's");
    }
    replica_.unify_buffers();
    // The rest of the epoch may take longer than the job has.
    if (pacer_->stopping() && settled_) save(true);
    world_.progress("the end of an epoch", course_.step);
    watch_.turn(true);
  }

  at::Tensor backward(const at::Tensor& loss, bool retain_graph) {
    require(where_ == Where::in_batch, "backward() goes inside the loop over batches()");
    require(!loss.defined() || loss.numel() == 1, "backward() takes one number, the mean loss of this rank's samples");
    sum_gradients([&] {
      if (!loss.defined() || !loss.requires_grad() || batch_.weight == 0) return;
      (batch_.weight == weight_ || weight_ == 0 ? loss : loss * (batch_.weight / weight_)).backward({}, retain_graph);
    });
    const auto wide = at::TensorOptions(at::kDouble).device(replica_.device());
    loss_ = loss.defined() && batch_.weight > 0 ? loss.detach().reshape({}).to(wide) * batch_.weight
                                                : at::full({}, 0, wide);
    all_reduce(world_.device(), loss_);
    timeline_.end(Phase::exchange);
    return loss_.to(loss.defined() ? loss.scalar_type() : at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  }

  at::Tensor step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure) {
    require(where_ == Where::in_batch, "step() goes inside the loop over batches()");
    if (!closure && !batch_.summed) {
      sum_gradients([] {});
      timeline_.end(Phase::exchange);
    }
    require(closure || !sum_.has_unsummed(),
            "a backward pass came after DataParallel's backward(), which must be the last before step()");
    auto loss = optimizers_.step(optimizer, closure, course_.samples_seen, rate_);
    require(batch_.summed, "the closure of step() must call DataParallel's backward(), and return what that gives");
    batch_.stepped = true;
    watch_.turn(true);
    return loss;
  }

  [[nodiscard]] std::int64_t steps() const { return course_.step + (batch_.stepped ? 1 : 0); }

  [[nodiscard]] double fraction_done() const {
    const auto all = static_cast<double>(options_.epochs * course_.samples);
    return std::min(1.0, static_cast<double>(course_.epoch * course_.samples + course_.position) / all);
  }

 private:
  enum class Where { before_run, between_epochs, before_batches, between_batches, in_batch, after_batches, after_run };

  struct Batch {
    std::int64_t size = 0;  ///< on all ranks, until it has ended
    double weight = 0;      ///< this rank's share of it
    bool summed = false, stepped = false;
  };

  static void require(bool holds, const char* rule) {
    if (!holds) throw std::logic_error(rule);
  }

  [[nodiscard]] std::int64_t batch_at(std::int64_t position) const {
    return course_.batch_at(position, options_.drop_last);
  }
  [[nodiscard]] bool is_over() const { return std::max(course_.epoch, course_.done_epochs) >= options_.epochs; }

  void start() {
    if (is_over() && folder_.is_done_at(course_.step)) {
      world_.say(fmt::format("this run has finished already, after {} steps. To train it further, raise .epochs",
                             course_.step));
      where_ = Where::after_run;
      return;
    }
    supervised_before_ = world_.supervise(true);
    folder_.open_metrics(course_.step);
    keeper_.publish("running", nullptr);
    pacer_.emplace(world_, folder_,
                   PacerOptions{options_.checkpoint_steps, options_.checkpoint_period, options_.requeue}, course_.step,
                   replica_.parameter_count());
    const Workload workload{.names = {".global_batch", ".compress = true", "", ".checkpoint_period", ".out"},
                            .gradient_bytes = sum_.bytes(),
                            .compressed = options_.compress,
                            .times_loading = false};
    telemetry_.emplace(world_, folder_.path(), course_.step, workload, options_.trace);
    paused_at_ = seconds_now();
    where_ = Where::between_epochs;
  }

  void end_epoch() {
    watch_.turn(false);
    ++course_.epoch;
    course_.position = 0;
    where_ = Where::between_epochs;
  }

  /// Dropout's numbers then differ between the ranks, and need no place in a checkpoint.
  void seed_generators() {
    const auto before = static_cast<std::uint64_t>(course_.epoch * course_.samples + course_.position);
    Random random({course_.seed, before, static_cast<std::uint64_t>(world_.rank())});
    for (const auto device : {c10::Device(at::kCPU), replica_.device()}) {
      auto generator = at::globalContext().defaultGenerator(device);
      const std::lock_guard lock(generator.mutex());
      generator.set_current_seed(random.next());
      if (replica_.device().is_cpu()) return;
    }
  }

  /// Any operation is progress, so a long validation is no hang. The first on a parameter ends the batch's loading.
  void observe(c10::ArrayRef<const c10::IValue> inputs) {
    world_.progress();
    if (loading_ && std::ranges::any_of(inputs, [&](const c10::IValue& input) { return replica_.is_used_by(input); })) {
      loading_ = false;
      timeline_.end(Phase::data);
    }
    if (!loading_ && where_ == Where::in_batch && !batch_.stepped && at::GradMode::is_enabled()) watch_.turn(false);
  }

  void sum_gradients(const std::function<void()>& pass) {
    loading_ = false;
    watch_.turn(false);
    sum_.arm(weight_);
    pass();
    timeline_.end(Phase::compute);
    sum_.finish(batches_);
    batch_.summed = true;
    settled_ = false;
  }

  void end_batch() {
    watch_.turn(false);
    timeline_.end(batch_.stepped ? Phase::update : Phase::compute);
    course_.position += batch_.size;
    course_.samples_seen += std::exchange(batch_.size, 0);
    settled_ = std::exchange(batch_.stepped, false);
    if (!settled_) return;
    records_.push_back({++course_.step, course_.epoch, course_.samples_seen, rate_});
    losses_.push_back(loss_.defined() ? std::exchange(loss_, at::Tensor())
                                      : at::full({}, NAN, at::TensorOptions(at::kDouble).device(replica_.device())));
  }

  void begin_stretch() {
    stretch_end_ = course_.step + pacer_->begin(course_.step);
    timeline_.start();
  }

  void end_stretch(bool epoch_is_over) {
    watch_.turn(false);
    telemetry_->add({timeline_.take(), std::exchange(own_samples_, 0)});
    const auto losses = losses_.empty() ? at::Tensor() : at::stack(std::exchange(losses_, {})).cpu();
    for (std::size_t i = 0; i < records_.size(); ++i) {
      records_[i].loss = losses.const_data_ptr<double>()[i];
      folder_.add_step(records_[i]);
      course_.add_loss(records_[i].loss);
    }
    records_.clear();
    folder_.flush();
    std::vector<double> nothing;
    due_ = pacer_->end(course_.step, epoch_is_over, nothing);
    paused_at_ = seconds_now();
  }

  /// On what the ranks agreed at the end of the last stretch.
  void act() {
    if (pacer_->stopping() && settled_) {
      conclude("stopped");
      const auto advice = fmt::format("To go on, run it again with the folder {}", folder_.path().string());
      keeper_.release();
      pacer_->leave(course_.step, advice);
    }
    if (std::exchange(due_.save, false) && settled_) save(false);
    if (!std::exchange(due_.publish, false)) return;
    note_pause(Phase::validation);
    keeper_.publish("running", &*telemetry_);
    note_pause(Phase::saving);
  }

  void save(bool wait) {
    note_pause(Phase::validation);
    keeper_.save(wait, *telemetry_);
    note_pause(Phase::saving);
  }

  void conclude(const std::string& status) {
    save(true);
    keeper_.publish(status, &*telemetry_);
    if (telemetry_->steps() == 0) return;
    for (const auto& line : telemetry_->verdict().lines) world_.say(line);
  }

  /// What has happened since the last stretch or pause is no part of the steps' time.
  void note_pause(Phase phase) {
    const double now = seconds_now();
    telemetry_->add_pause({phase, std::exchange(paused_at_, now), now});
  }

  World& world_;
  const DataParallelOptions options_;
  parallel::Optimizers optimizers_;
  Replica replica_;
  Keeper keeper_{world_, replica_, optimizers_, options_};
  Course& course_ = keeper_.course();
  RunFolder& folder_ = keeper_.folder();
  UntidySum sum_{world_, replica_.parameters(), options_.compress};
  Timeline timeline_{replica_.device()};
  OperationWatch watch_{[this](auto inputs) { observe(inputs); }};
  std::optional<Pacer> pacer_;
  std::optional<Telemetry> telemetry_;
  std::optional<bool> supervised_before_;

  Where where_ = Where::before_run;
  Batch batch_;
  std::int64_t batches_ = 0;  ///< of this start
  double weight_ = 0;         ///< of this rank's gradients in the next sum
  double rate_ = 0;
  at::Tensor loss_;
  bool loading_ = false;  ///< the batch has not reached the model yet
  bool settled_ = true;   ///< no gradient waits for a step

  // Of the stretch:
  std::int64_t stretch_end_ = 0, own_samples_ = 0;
  std::vector<StepRecord> records_;
  std::vector<at::Tensor> losses_;
  Pacer::Decision due_;
  double paused_at_ = 0;
};

DataParallel::DataParallel(World& world, torch::nn::Module& module, const Optimizers& optimizers,
                           const DataParallelOptions& options)
    : run_(std::make_unique<Run>(world, module, optimizers, options)) {}

DataParallel::~DataParallel() = default;

Loop<std::int64_t> DataParallel::epochs() {
  return {[this] { return run_->next_epoch(); }, [this] { run_->finish(); }};
}

Loop<at::Tensor> DataParallel::batches() {
  auto next = [this, all = indices(), taken = std::size_t{0}]() mutable -> std::optional<at::Tensor> {
    before_batch();
    return begin_batch(taken < all.size()) ? std::optional(all[taken++]) : std::nullopt;
  };
  return {std::move(next), [this] { after_batches(); }};
}

std::vector<at::Tensor> DataParallel::indices() const { return run_->indices(); }
at::Tensor DataParallel::backward(const at::Tensor& loss, bool retain_graph) {
  return run_->backward(loss, retain_graph);
}

at::Tensor DataParallel::step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure) {
  return run_->step(optimizer, closure);
}

std::int64_t DataParallel::steps() const { return run_->steps(); }
double DataParallel::fraction_done() const { return run_->fraction_done(); }
void DataParallel::before_batch() { run_->before_batch(); }
bool DataParallel::begin_batch(bool loader_has_one) { return run_->begin_batch(loader_has_one); }
void DataParallel::after_batches() { run_->after_batches(); }

}  // namespace yoke
