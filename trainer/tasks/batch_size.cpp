#include "trainer/tasks/batch_size.hpp"

#include <algorithm>
#include <array>

#include "runtime/training/policy.hpp"

namespace yoke::trainer {
namespace {

/// A longer training step has enough work to hide what it costs to start.
constexpr double short_step_seconds = 0.025;
/// A pipeline is then idle for under a fifth of the time.
constexpr std::int64_t micro_batches_for_a_stage = 4;

std::string settle_batch(Settings& settings, const Options& options, const Recipe& recipe,
                         int ranks, std::int64_t epoch_size,
                         const std::optional<PreviousRun>& previous, const BatchProbe& probe) {
  BatchChoice batch;
  std::optional<std::int64_t> first_to_try;
  if (previous && !previous->flags.new_batch) {
    batch.global = previous->state.settings.global_batch;
    if (previous->state.world_size == ranks && !settings.sync_bn &&
        previous->state.settings.parallel.stages == settings.parallel.stages) {
      first_to_try = previous->state.settings.micro_batch;
    }
  } else {
    batch = choose_global_batch(options, recipe, ranks, epoch_size, probe);
  }
  settings.global_batch = batch.global;
  const auto local_batch = batch_of_a_replica(settings, ranks, epoch_size);
  if (const auto stages = settings.parallel.stages; stages > 1 && !first_to_try) {
    const auto parts = micro_batches_for_a_stage * stages;
    first_to_try =
        std::max((local_batch + parts - 1) / parts, 2 * training::few_samples_for_batch_norm);
  }
  settings.micro_batch = choose_micro_batch(options, local_batch, first_to_try, probe);
  if (options.balance) settings.micro_batch = room_to_balance(options, settings, ranks, probe);
  return batch.reason;
}

/// The length of the run and the kind of decay may still change.
void keep_learning_rate(Settings& settings, const Settings& stored, const Options& options) {
  settings.lr = stored.lr;
  settings.lr_batch = stored.lr_batch;
  settings.lr_scaling = stored.lr_scaling;
  settings.schedule.start = stored.schedule.start;
  settings.schedule.peak = stored.schedule.peak;
  settings.schedule.warmup_samples = stored.schedule.warmup_samples;
  if (!options.clip) settings.max_gradient_norm = stored.max_gradient_norm;
}

}  // namespace

std::string settle_batch_and_learning_rate(World& world, Settings& settings, const Options& options,
                                           const Recipe& recipe, std::int64_t epoch_size,
                                           const std::optional<PreviousRun>& previous,
                                           const BatchProbe& probe) {
  std::string reason;
  try {
    reason = settle_batch(settings, options, recipe, world.size(), epoch_size, previous, probe);
  } catch (const std::invalid_argument& error) {
    // The ranks agree on every probe, so all of them have come here.
    world.together([&] { throw std::invalid_argument(error); });
  }
  if (!previous) {
    choose_learning_rate(settings, options, recipe, epoch_size, world.size());
    return reason;
  }
  const auto& stored = previous->state.settings;
  auto resumed = options;
  if (previous->flags.keeps_lr_batch) resumed.lr_batch = stored.lr_batch;
  choose_learning_rate(settings, resumed, recipe, epoch_size, world.size());
  if (!previous->flags.new_learning_rate && settings.global_batch == stored.global_batch) {
    keep_learning_rate(settings, stored, options);
  }
  return reason;
}

void LargerBatchTrial::add(const std::vector<Span>& spans) {
  for (const auto& [phase, begin, end] : spans) {
    auto& shortest = shortest_.try_emplace(phase, end - begin).first->second;
    shortest = std::min(shortest, end - begin);
  }
}

std::optional<Workload::LargerBatch> LargerBatchTrial::run(World& world, std::int64_t local_batch,
                                                           std::int64_t most,
                                                           const BatchProbe& probe) {
  // The all-reduce and the update cost the same for any batch. The passes do not.
  std::array seconds{shortest_[Phase::exchange] + shortest_[Phase::update],
                     shortest_[Phase::compute]};
  world.host().all_reduce({seconds.data(), seconds.size(), DataType::float64}, Reduction::max,
                          nullptr);
  const auto [fixed, passes] = seconds;
  const auto larger = std::min(8 * local_batch, most);
  if (passes > short_step_seconds || larger <= 2 * local_batch) return std::nullopt;

  // Both sizes are timed now, side by side, since the run's own steps may have met noise.
  const auto as_it_is = probe(local_batch, /*precisely=*/true);
  const auto enlarged = probe(larger, /*precisely=*/true);
  if (!as_it_is || !enlarged) return std::nullopt;
  const double growth = static_cast<double>(larger) / static_cast<double>(local_batch);
  return Workload::LargerBatch{larger, growth * (*as_it_is + fixed) / (*enlarged + fixed)};
}

}  // namespace yoke::trainer
