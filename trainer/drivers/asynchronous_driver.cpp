// Drives the parameter server. Each sync interval is a round of some global batches. A rank takes
// whichever shard of them is next, pushes its update, and goes on with the weights that come
// back. The ranks wait for each other only at the end of a round, where they can save or stop.
//
// The controller learns of the round's training steps once it is over. So a step is a global
// batch's worth of samples, which makes as many updates as there are ranks.
//
// Caveat: the updates and the weights go through the host, and no step is replayed.

#include <ATen/ops/scalar_tensor.h>

#include "runtime/bootstrap/groups.hpp"
#include "runtime/torch/device/memory.hpp"
#include "trainer/drivers/driver.hpp"

namespace yoke::trainer {
namespace {

/// The wait for the slowest rank's last batch is then a small part of a round.
constexpr std::int64_t fewest_steps_in_round = 48;

std::span<float> floats_of(const step::FlatTensors& tensors) {
  return {tensors.flat().data_ptr<float>(), static_cast<std::size_t>(tensors.flat().numel())};
}

class AsynchronousDriver final : public Driver {
 public:
  AsynchronousDriver(TrainingJob& job, training::RunController& controller)
      : Driver(job, controller, job.classifier->timeline()) {
    prepare_loss(classifier_.loss(), world_.size());
    weights_.copy_from(parameters_);
    server_ = bootstrap::open_parameter_server(
        world_, {floats_of(weights_), floats_of(update_), settings_.parallel.max_staleness});
  }

  void train_batches() override {
    order_ = epoch_order();
    job_.loader->start({}, settings_.augment, train_.epoch, settings_.global_batch);
    timeline_.start();
    while (controller_.next_batch_size() > 0) {
      train_round();
      if (controller_.next_batch_size() > 0) controller_.sync();
    }
  }

  training::IntervalResult end_interval() override {
    auto result = Driver::end_interval();
    result.samples = std::exchange(own_samples_, 0);
    // The ranks differ in their own steps, and the controller's have been added after the round.
    auto& spans = result.timing.spans;
    for (auto& span : std::span(spans).first(spans.size() - result.losses.size())) {
      if (span.phase == Phase::exchange || span.phase == Phase::update) span.phase = Phase::compute;
    }
    return result;
  }

  NamedTensors gather_optimizer_state() override {
    return mean_over_ranks(classifier_.optimizer());
  }

 private:
  /// A shard of a global batch that this rank has been dealt.
  struct Task {
    Classifier::Step step;
    std::int64_t samples = 0;
  };

  /// What this rank has added to a training step.
  struct Contribution {
    double loss = 0;
    std::int64_t unreadable = 0;
  };

  [[nodiscard]] std::int64_t steps_in_round() const {
    const auto batch = settings_.global_batch;
    auto steps = std::min({std::max(controller_.steps_until_sync(), fewest_steps_in_round),
                           (job_.epoch_size() - train_.position + batch - 1) / batch,
                           job_.options.steps.value_or(INT64_MAX) - train_.step});
    const auto every = job_.options.pace.checkpoint_steps;
    return every > 0 ? std::min(steps, every - train_.step % every) : steps;
  }

  void train_round() {
    std::vector<Contribution> steps(steps_in_round());
    Staleness staleness;
    // Files must be decoded while the batch before them trains.
    const std::int64_t wanted = job_.data.files ? 2 : 1;
    accept(server_->begin_round(std::ssize(steps) * world_.size(), wanted));
    for (; !tasks_.empty(); tasks_.pop_front()) {
      const auto [step, samples] = tasks_.front();
      world_.progress("training", train_.step);
      take_weights();
      const auto [loss, unreadable] = classifier_.train_step(step);
      steps[step.number - train_.step].loss += loss.item<double>();
      steps[step.number - train_.step].unreadable += unreadable;
      own_samples_ += samples - unreadable;
      update_.copy_from(parameters_);
      update_.flat().sub_(weights_.flat());
      const auto answer = server_->push(controller_.wants_stop());
      staleness.add({1, answer.staleness, answer.staleness});
      accept(answer.batches);
    }
    server_->end_round();
    timeline_.end(Phase::transfer);
    steps.resize(add_up(staleness) / world_.size());
    timeline_.end(Phase::idle);
    server_->read();
    take_weights();
    for (const auto& [loss, unreadable] : steps) {
      losses_.push_back(at::scalar_tensor(loss, at::kDouble));
      controller_.end_batch(training::StepResult{step_after(0).learning_rate, true, unreadable});
      timeline_.end(Phase::update);
    }
  }

  void accept(Range dealt) {
    for (auto index = dealt.first; index < dealt.first + dealt.count; ++index) {
      const auto steps = index / world_.size();
      auto step = step_after(steps);
      step.shard = static_cast<int>(index % world_.size());
      const auto position = train_.position + steps * settings_.global_batch;
      const auto batch = std::min(settings_.global_batch, job_.epoch_size() - position);
      const auto [first, count] = job_.sharding->shard(batch, step.shard);
      std::deque<Samples> batches;
      step.micro_batches = append_micro_batches(
          batches, std::span(order_).subspan(position + first, count), settings_.micro_batch);
      job_.loader->append(std::move(batches));
      tasks_.push_back({step, count});
    }
  }

  void take_weights() {
    weights_.copy_to(parameters_);
    timeline_.end(Phase::transfer);
  }

  /// Collective: returns the number of updates that all ranks have pushed in the round.
  std::int64_t add_up(const Staleness& own) {
    std::vector<Staleness> all(world_.size());
    world_.host().all_gather(&own, all.data(), sizeof own, nullptr);
    const auto before = state_.staleness.updates;
    for (const auto& each : all) state_.staleness.add(each);
    return state_.staleness.updates - before;
  }

  Classifier& classifier_ = *job_.classifier;
  const std::vector<at::Tensor>& parameters_ = job_.network->parameters.in_order();
  const at::TensorOptions on_host_ = at::dtype(at::kFloat).pinned_memory(job_.device.is_cuda());
  const step::FlatTensors weights_{parameters_, on_host_, world_.size()};
  const step::FlatTensors update_{parameters_, on_host_, world_.size()};
  std::unique_ptr<comm::ParameterServer> server_;
  Samples order_;
  std::deque<Task> tasks_;
  std::int64_t own_samples_ = 0;
};

}  // namespace

std::unique_ptr<Driver> make_asynchronous_driver(TrainingJob& job,
                                                 training::RunController& controller) {
  // The server's buffers are on the host.
  const OnTheHost on_the_host;
  return std::make_unique<AsynchronousDriver>(job, controller);
}

}  // namespace yoke::trainer
