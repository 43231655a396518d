// The program's loops drive this. In each epoch:
//
//   next_epoch      ends the epoch before it, whose own last lines have now run; may save or stop
//   before_batch    ends the batch before it; if that ends one of the Pacer's stretches, may save or stop
//   begin_batch     once the loader has the batch
//     backward, step
//   after_batches   ends the last batch and stretch, and unifies the buffers

#include "yoke/torch/data_parallel.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <utility>

#include "runtime/torch/parallel/operation_watch.hpp"
#include "runtime/torch/parallel/stretches.hpp"
#include "runtime/torch/parallel/untidy_sum.hpp"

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
      if (course_.epoch < options_.epochs) stretches_->act(settled_);
    }
    if (where_ == Where::after_run || is_over()) return std::nullopt;
    where_ = Where::before_batches;
    seed_generators({course_.seed, static_cast<std::uint64_t>(course_.epoch), 0});
    watch_.turn(true);
    return course_.epoch;
  }

  void finish() {
    if (where_ == Where::after_run) return;
    if (where_ != Where::between_epochs) end_epoch();
    course_.done_epochs = options_.epochs;
    stretches_->conclude("done");
    world_.say(fmt::format("done   weights in {}", (keeper_.folder().path() / RunFolder::model_file).string()));
    where_ = Where::after_run;
    world_.supervise(*std::exchange(supervised_before_, std::nullopt));
  }

  [[nodiscard]] std::vector<at::Tensor> indices() const {
    const auto epoch = static_cast<std::uint64_t>(course_.epoch);
    const auto order = options_.shuffle
                           ? at::tensor(shuffled(course_.samples, Random({course_.seed, epoch})), at::kLong)
                           : at::arange(course_.samples, at::kLong);
    std::vector<at::Tensor> batches;
    for (std::int64_t at = course_.position + (where_ == Where::in_batch ? batch_.size : 0), size = 0;
         (size = batch_at(at)) > 0; at += size) {
      const auto [first, count] = part_of(size, course_.global_batch, world_.rank(), world_.size()).range;
      batches.push_back(order.narrow(0, at + first, count));
    }
    return batches;
  }

  void before_batch() {
    if (where_ == Where::before_batches) {
      stretches_->begin_epoch();
    } else {
      require(where_ == Where::in_batch, "batches() goes inside the loop over epochs(), once in each");
      end_batch();
      if (settled_ && batch_at(course_.position) > 0) stretches_->end_if_due();
    }
    where_ = Where::between_batches;
    world_.progress("training", course_.step);
    const auto before = static_cast<std::uint64_t>(course_.epoch * course_.samples + course_.position);
    seed_generators({course_.seed, before, 1, static_cast<std::uint64_t>(world_.rank())});
    loading_ = true;
    watch_.turn(true);
  }

  bool begin_batch(bool loader_has_one) {
    const auto size = batch_at(course_.position);
    require(loader_has_one == (size > 0),
            "the loader does not give this rank's batches; make it with yoke::Sampler, and without drop_last");
    if (size == 0) return false;
    const auto part = part_of(size, course_.global_batch, world_.rank(), world_.size());
    // Gradients that are accumulating are summed before the ranks' shares change.
    if (!settled_ && size != batch_.size) sum_gradients([] {});
    batch_ = {size, part.weight};
    if (part.weight > 0) stretches_->add_samples(part.range.count);
    ++batches_;
    where_ = Where::in_batch;
    return true;
  }

  void after_batches() {
    if (where_ == Where::in_batch) end_batch();
    where_ = Where::after_batches;
    loading_ = false;
    course_.position = course_.samples;
    watch_.turn(false);
    if (course_.step == 0 && course_.epoch == 0) {
      world_.say(
          "warning: an epoch has had no step(), so no rate is scaled and nothing is saved; use DataParallel's in place "
          "of the optimizer's");
    }
    stretches_->end_epoch(settled_, [&] { replica_.unify_buffers(); });
    world_.progress("the end of an epoch", course_.step);
    watch_.turn(true);
  }

  at::Tensor backward(const at::Tensor& loss, bool retain_graph) {
    require(where_ == Where::in_batch, "backward() goes inside the loop over batches()");
    require(!loss.defined() || loss.numel() == 1, "backward() takes one number, the mean loss of this rank's samples");
    loading_ = false;
    watch_.turn(false);
    sum_gradients([&] {
      if (loss.defined() && batch_.weight > 0) loss.backward({}, retain_graph);
    });
    const auto wide = at::TensorOptions(at::kDouble).device(replica_.device());
    loss_ = loss.defined() && batch_.weight > 0 ? loss.detach().reshape({}).to(wide) * batch_.weight
                                                : at::full({}, 0, wide);
    all_reduce(world_.device(), loss_);
    return loss_.to(loss.defined() ? loss.scalar_type() : at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  }

  at::Tensor step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure) {
    require(where_ == Where::in_batch, "step() goes inside the loop over batches()");
    loading_ = false;
    watch_.turn(false);
    if (!closure && !batch_.summed) sum_gradients([] {});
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
    std::int64_t size = 0;  ///< on all ranks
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
    if (is_over() && keeper_.folder().is_done_at(course_.step)) {
      world_.say(fmt::format("this run has finished already, after {} steps. To train it further, raise .epochs",
                             course_.step));
      where_ = Where::after_run;
      return;
    }
    supervised_before_ = world_.supervise(true);
    stretches_.emplace(world_, keeper_, replica_, options_, sum_.bytes());
    where_ = Where::between_epochs;
  }

  void end_epoch() {
    watch_.turn(false);
    ++course_.epoch;
    course_.position = 0;
    where_ = Where::between_epochs;
  }

  /// Dropout's numbers then differ between the ranks, and need no place in a checkpoint.
  void seed_generators(Random random) {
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
      stretches_->end_phase(Phase::data);
    }
    if (!loading_ && where_ == Where::in_batch && !batch_.stepped && at::GradMode::is_enabled()) watch_.turn(false);
  }

  void sum_gradients(const std::function<void()>& pass) {
    require(!std::exchange(summing_, true), "backward() has failed with a sum under way, and the ranks cannot go on");
    sum_.arm(batch_.weight);
    pass();
    stretches_->end_phase(Phase::compute);
    sum_.finish(batches_);
    stretches_->end_phase(Phase::exchange);
    batch_.summed = true;
    summing_ = settled_ = false;
  }

  void end_batch() {
    watch_.turn(false);
    stretches_->end_phase(batch_.stepped ? Phase::update : Phase::compute);
    course_.position += batch_.size;
    course_.samples_seen += batch_.size;
    settled_ = std::exchange(batch_.stepped, false);
    if (!settled_) return;
    ++course_.step;
    stretches_->add_step(rate_, std::exchange(loss_, at::Tensor()));
  }

  World& world_;
  const DataParallelOptions options_;
  parallel::Optimizers optimizers_;
  Replica replica_;
  Keeper keeper_{world_, replica_, optimizers_, options_};
  Course& course_ = keeper_.course();
  UntidySum sum_{world_, replica_.parameters(), options_.compress};
  OperationWatch watch_{[this](auto inputs) { observe(inputs); }};
  std::optional<Stretches> stretches_;
  std::optional<bool> supervised_before_;

  Where where_ = Where::before_run;
  Batch batch_;
  std::int64_t batches_ = 0;  ///< of this start
  double rate_ = 0;
  at::Tensor loss_;
  bool loading_ = false;  ///< the batch has not reached the model yet
  bool summing_ = false;  ///< and so, after an exception, for ever
  bool settled_ = true;   ///< no gradient waits for a step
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
