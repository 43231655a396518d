#include "trainer/drivers/driver.hpp"

namespace yoke::trainer {
namespace {

class PipelineDriver final : public Driver {
 public:
  PipelineDriver(TrainingJob& job, training::RunController& controller)
      : Driver(job, controller, job.stage->timeline()), stage_(*job.stage) {
    prepare_loss(stage_.loss(), 1);
  }

  void train_batches() override {
    auto batches = rest_of_epoch([&](std::int64_t batch) { return stage_.shard(batch); });
    if (stage_.is_first()) job_.loader->start(std::move(batches), settings_.augment, train_.epoch);
    timeline_.start();
    for (; controller_.next_batch_size() > 0; micro_batches_.pop_front()) {
      world_.progress("training", train_.step);
      auto step = step_after(0);
      step.micro_batches = micro_batches_.front();
      const auto [loss, unreadable] = stage_.train_step(step);
      losses_.push_back(loss);
      controller_.end_batch(training::StepResult{step.learning_rate, true, unreadable});
      controller_.sync_if_due();
    }
  }

  void gather_weights() override {
    if (std::exchange(gathered_step_, train_.step) != train_.step) stage_.gather_weights();
  }

  NamedTensors gather_optimizer_state() override { return stage_.gather_optimizer_state(); }

 private:
  PipelineStage& stage_;
  std::int64_t gathered_step_ = train_.step;
};

}  // namespace

std::unique_ptr<Driver> make_pipeline_driver(TrainingJob& job,
                                             training::RunController& controller) {
  return std::make_unique<PipelineDriver>(job, controller);
}

}  // namespace yoke::trainer
