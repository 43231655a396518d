#include "trainer/tasks/checkpoint.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

namespace yoke::trainer {
namespace {

constexpr auto average_statistics = "average.rank_statistics";

/// With --ema, these are the averaged weights.
NamedTensors common_state_dict(const TrainingJob& job) {
  const auto& parameters = job.network->parameters;
  const auto* average = job.classifier->average();
  const auto own =
      average != nullptr ? average->of(parameters.statistics()) : parameters.statistics();
  auto state = parameters.state_dict(job.state.train.step, common_statistics(job, own));
  if (average == nullptr) return state;
  for (auto& [name, tensor] : state) tensor = average->of(tensor).cpu();
  return state;
}

at::Tensor of_each_rank(World& world, const at::Tensor& statistics) {
  const auto own = statistics.cpu();
  auto all = at::empty({world.size(), own.size(0), own.size(1)});
  world.host().all_gather(own.data_ptr(), all.data_ptr(), own.nbytes(), nullptr);
  return all;
}

void restore_named(const NamedTensors& tensors, const NamedTensors& stored) {
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : tensors) {
    if (stored.contains(name)) tensor.copy_(stored.at(name));
  }
}

}  // namespace

at::Tensor common_statistics(const TrainingJob& job, const at::Tensor& own) {
  auto statistics = own.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  if (job.world.size() > 1 && !job.state.settings.sync_bn) {
    statistics.mul_(job.sharding->buffer_weight(job.epoch_size(), job.world.rank()));
    all_reduce(job.world.host(), statistics);
  }
  // A mean of equal numbers may round them.
  job.network->parameters.copy_frozen_to(statistics);
  return statistics;
}

std::function<Checkpoint()> gather_checkpoint(const TrainingJob& job) {
  const auto& parameters = job.network->parameters;
  TensorFile file{{{rank_statistics, of_each_rank(job.world, parameters.statistics())}}, {}};
  const auto add = [&](const std::string& prefix, const NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) file.tensors[prefix + name] = tensor;
  };
  add("optimizer.", job.classifier->optimizer().state());
  add("model.", common_state_dict(job));
  if (const auto* average = job.classifier->average()) {
    add("trained.", parameters.named());
    add("average.", average->common_state());
    file.tensors[average_statistics] = of_each_rank(job.world, average->statistics_state());
  }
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
  const auto& parameters = job.network->parameters;
  const bool same_ranks = stored_ranks == job.world.size();
  restore_named(job.classifier->optimizer().state(), with_prefix(stored, "optimizer."));
  restore_named(parameters.named(), with_prefix(stored, "trained."));
  if (same_ranks) parameters.statistics().copy_(stored.at(rank_statistics)[job.world.rank()]);
  const auto* average = job.classifier->average();
  if (average == nullptr || !stored.contains(average_statistics)) return;
  restore_named(average->common_state(), with_prefix(stored, "average."));
  const auto& all = stored.at(average_statistics);
  average->statistics_state().copy_(same_ranks ? all[job.world.rank()] : all.mean(0));
}

}  // namespace yoke::trainer
