#include "trainer/entry.hpp"

#include <iostream>

#include "runtime/training/run_controller.hpp"
#include "trainer/drivers/training.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/tasks/inference.hpp"

namespace yoke::trainer {
namespace {

void print_dry_run(const TrainingJob& job) {
  auto summary =
      training::summarize(job.spec(), job.state.train, *job.sharding, job.checkpointer.path());
  summary.more = summary_keys(job.state, job.batch_limit(), std::nullopt);
  if (job.world.rank() == 0) std::cout << to_json(job.world, summary);
}

}  // namespace
}  // namespace yoke::trainer

void yoke_trainer_main(const yoke::trainer::Options& options, yoke::World& world) {
  using namespace yoke::trainer;
  if (options.evaluate || !options.predict.empty()) return infer(world, options);
  TrainingJob job(world, options);
  if (options.dry_run) return print_dry_run(job);
  train(job);
}
