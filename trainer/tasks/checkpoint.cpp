#include "trainer/tasks/checkpoint.hpp"

#include <ATen/ops/empty.h>

namespace yoke::trainer {
namespace {

NamedTensors common_state_dict(const TrainingJob& job) {
  return job.network->parameters.state_dict(job.state.train.step, common_statistics(job));
}

}  // namespace

at::Tensor common_statistics(const TrainingJob& job) {
  auto statistics =
      job.network->parameters.statistics().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  if (job.world.size() == 1 || job.state.settings.sync_bn) return statistics;
  statistics.mul_(job.sharding->buffer_weight(job.epoch_size(), job.world.rank()));
  all_reduce(job.world.host(), statistics);
  return statistics;
}

std::function<Checkpoint()> gather_checkpoint(const TrainingJob& job) {
  const auto own = job.network->parameters.statistics().cpu();
  const auto all = at::empty({job.world.size(), own.size(0), own.size(1)});
  job.world.host().all_gather(own.data_ptr(), all.data_ptr(), own.nbytes(), nullptr);

  TensorFile file{{{rank_statistics, all}}, {}};
  for (const auto& [name, tensor] : job.classifier->optimizer().state()) {
    file.tensors["optimizer." + name] = tensor;
  }
  for (const auto& [name, tensor] : common_state_dict(job)) file.tensors["model." + name] = tensor;
  return [&state = job.state, file = std::move(file)]() mutable {
    file.metadata = weights_metadata(state);
    return Checkpoint{state.train.step, to_text(state), encode_safetensors(file)};
  };
}

std::function<std::string()> gather_model_file(const TrainingJob& job) {
  return [&state = job.state, weights = common_state_dict(job)] {
    return encode_safetensors({weights, weights_metadata(state)});
  };
}

void restore_training_state(const TrainingJob& job, const NamedTensors& stored, int stored_ranks) {
  const auto optimizer = with_prefix(stored, "optimizer.");
  for (const auto& [name, tensor] : job.classifier->optimizer().state()) {
    if (optimizer.contains(name)) tensor.copy_(optimizer.at(name));
  }
  if (stored_ranks != job.world.size()) return;
  job.network->parameters.statistics().copy_(stored.at(rank_statistics)[job.world.rank()]);
}

}  // namespace yoke::trainer
