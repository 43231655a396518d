#include "trainer/tasks/checkpoint.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "runtime/torch/device/memory.hpp"
#include "trainer/pipeline/neighbours.hpp"

namespace yoke::trainer {
namespace {

constexpr auto average_statistics = "average.rank_statistics";

/// With --ema, these are the averaged weights.
NamedTensors common_state_dict(const TrainingJob& job) {
  const auto& parameters = job.network->parameters;
  const auto* average = job.average();
  const auto own =
      average != nullptr ? average->of(parameters.statistics()) : parameters.statistics();
  auto state = parameters.state_dict(job.state.train.step, common_statistics(job, own));
  if (average == nullptr) return state;
  for (auto& [name, tensor] : state) tensor = average->of(tensor).cpu();
  return state;
}

/// Returns a row for each rank. A pipeline's rows are in the order of the replicas and their
/// stages, since the next job step may give those to other ranks.
at::Tensor of_each_rank(const TrainingJob& job, const at::Tensor& statistics) {
  const auto own = statistics.cpu();
  auto all = at::empty({job.world.size(), own.size(0), own.size(1)});
  job.world.host().all_gather(own.data_ptr(), all.data_ptr(), own.nbytes(), nullptr);
  if (!job.stage) return all;
  return all.index_select(0, at::tensor(pipeline::ranks_by_place(job.world.members())));
}

std::int64_t own_row(const TrainingJob& job) {
  return job.stage ? job.stage->place() : job.world.rank();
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
  if (job.stage) {
    const auto batch = std::min(job.state.settings.global_batch, job.epoch_size());
    all_reduce(job.world.host(), statistics.mul_(job.stage->weights_of_statistics(batch)));
  } else if (job.world.size() > 1 && !job.state.settings.sync_bn) {
    statistics.mul_(job.sharding->buffer_weight(job.epoch_size(), job.world.rank()));
    all_reduce(job.world.host(), statistics);
  }
  // A mean of equal numbers may round them.
  job.network->parameters.copy_frozen_to(statistics);
  return statistics;
}

std::function<Checkpoint()> gather_checkpoint(const TrainingJob& job,
                                              const NamedTensors& optimizer_state) {
  const auto& parameters = job.network->parameters;
  TensorFile file{{{rank_statistics, of_each_rank(job, parameters.statistics())}}, {}};
  const auto add = [&](const std::string& prefix, const NamedTensors& tensors) {
    for (const auto& [name, tensor] : tensors) file.tensors[prefix + name] = tensor;
  };
  add("optimizer.", optimizer_state);
  add("model.", common_state_dict(job));
  if (const auto* average = job.average()) {
    add("trained.", parameters.named());
    add("average.", average->common_state());
    file.tensors[average_statistics] = of_each_rank(job, average->statistics_state());
  }
  return [&state = job.state, file = std::move(file)]() mutable {
    const OnTheHost on_the_host;
    file.metadata = weights_metadata(state);
    return Checkpoint{state.train.step, to_text(state), encode_safetensors(file)};
  };
}

std::function<std::string()> gather_model_file(const TrainingJob& job) {
  return [&state = job.state, weights = common_state_dict(job)] {
    const OnTheHost on_the_host;
    return encode_safetensors({weights, weights_metadata(state)});
  };
}

void restore_training_state(const TrainingJob& job, const NamedTensors& stored, bool same_parts) {
  const auto& parameters = job.network->parameters;
  restore_named(job.stage ? job.stage->optimizer_state() : job.classifier->optimizer().state(),
                with_prefix(stored, "optimizer."));
  restore_named(parameters.named(), with_prefix(stored, "trained."));
  if (same_parts) parameters.statistics().copy_(stored.at(rank_statistics)[own_row(job)]);
  const auto* average = job.average();
  if (average == nullptr || !stored.contains(average_statistics)) return;
  restore_named(average->common_state(), with_prefix(stored, "average."));
  const auto& all = stored.at(average_statistics);
  average->statistics_state().copy_(same_parts ? all[own_row(job)] : all.mean(0));
}

}  // namespace yoke::trainer
