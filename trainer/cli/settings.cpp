#include "trainer/cli/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/text.hpp"
#include "runtime/training/policy.hpp"

namespace yoke::trainer {
namespace {

constexpr double adamw_weight_decay = 0.05;

double weight_decay_for(OptimizerKind optimizer, const Recipe& recipe) {
  if (optimizer == OptimizerKind::adamw) return adamw_weight_decay;
  if (optimizer == OptimizerKind::muon) return recipe.large_batch.muon_weight_decay;
  return recipe.weight_decay;
}

double learning_rate_for(OptimizerKind optimizer, const Recipe& recipe) {
  if (optimizer == OptimizerKind::sgd) return recipe.sgd_learning_rate;
  if (optimizer == OptimizerKind::muon) return recipe.large_batch.muon_learning_rate;
  if (optimizer == OptimizerKind::lars) return recipe.large_batch.lars_learning_rate;
  return recipe.adam_learning_rate;
}

bool is_for_large_batches(OptimizerKind optimizer) {
  return optimizer == OptimizerKind::muon || optimizer == OptimizerKind::lars;
}

/// Halves `start` until it fits in memory.
std::int64_t largest_that_fits(const Options& options, std::int64_t start,
                               const BatchProbe& probe) {
  for (auto count = start;; count = (count + 1) / 2) {
    if (probe(count, false)) return count;
    if (count == 1) {
      throw std::invalid_argument(
          "out of memory with a single sample; use a smaller model or image size, or " +
          advice_for_more_memory(options) + ". --pipeline splits a model over more GPUs");
    }
  }
}

/// Doubles the batch until it stops getting faster. Of sizes that are about as fast, it takes the
/// smallest, which learns best.
BatchChoice search_batch(const Options& options, std::int64_t most, const std::string& limit,
                         int ranks, const BatchProbe& probe) {
  constexpr double gain = 1.03;
  std::int64_t best = 0;
  double best_speed = 0;
  std::string end;
  for (auto count = largest_that_fits(options, std::min<std::int64_t>(8, most), probe);
       count <= most; count *= 2) {
    const auto seconds = probe(count, true);
    if (!seconds) {
      end = fmt::format("{} does not fit in memory", count);
      break;
    }
    if (const double speed = static_cast<double>(count) / *seconds; speed > gain * best_speed) {
      best = count;
      best_speed = speed;
    }
    end = best == count ? "a larger one would pass " + limit : "larger ones are no faster";
    if (count >= 4 * best) break;
  }
  best = std::max<std::int64_t>(best, 1);
  return {best * ranks,
          fmt::format("{} is the fastest, at {:.0f} samples/s a rank; {}", best, best_speed, end)};
}

BatchChoice wanted_batch(const Options& options, const Recipe& recipe, int ranks,
                         std::int64_t samples, const BatchProbe& probe) {
  if (options.global_batch) return {*options.global_batch, {}};
  if (options.batch_per_gpu) return {*options.batch_per_gpu * ranks, {}};
  const auto limit = fmt::format("the recipe's safe limit of {} in all", recipe.safe_batch);
  if (options.auto_batch) {
    return search_batch(options,
                        std::max<std::int64_t>(1, std::min(recipe.safe_batch, samples) / ranks),
                        samples < recipe.safe_batch ? "the size of the data" : limit, ranks, probe);
  }
  if (recipe.batch_per_gpu * ranks <= recipe.safe_batch) return {recipe.batch_per_gpu * ranks, {}};
  return {std::max<std::int64_t>(1, recipe.safe_batch / ranks) * ranks,
          fmt::format("lowered from {} a rank, for {}", recipe.batch_per_gpu, limit)};
}

}  // namespace

std::string model_name(const Options& options) {
  return options.model.empty() ? "sepcnn" : options.model;
}

std::string advice_for_more_memory(const Options& options) {
  return options.memory_limit > 0 ? "raise --gpu-memory-limit" : "give each rank more memory";
}

Settings basic_settings(const Options& options, const Recipe& recipe) {
  Settings settings;
  settings.model = model_name(options);
  settings.optimizer = options.optimizer.value_or(recipe.optimizer);
  const bool is_muon = settings.optimizer == OptimizerKind::muon;
  settings.momentum = options.momentum.value_or(is_muon ? recipe.large_batch.muon_momentum : 0.9);
  const bool is_adam =
      settings.optimizer == OptimizerKind::adam || settings.optimizer == OptimizerKind::adamw;
  settings.nesterov = !is_adam && options.nesterov.value_or(recipe.nesterov || is_muon);
  if (options.nesterov.value_or(false) && (!settings.nesterov || settings.momentum == 0)) {
    throw std::invalid_argument(
        "--nesterov needs --optimizer sgd, muon or lars, and a --momentum above 0");
  }
  settings.weight_decay =
      options.weight_decay.value_or(weight_decay_for(settings.optimizer, recipe));

  settings.label_smoothing = options.label_smoothing.value_or(recipe.label_smoothing);
  settings.balanced_classes = options.balanced_classes.value_or(recipe.balances_classes);
  settings.ema = options.ema;
  settings.parallel = options.parallel;
  settings.sync_bn = options.sync_bn;
  settings.compress = options.compress;
  settings.augment = options.augment.value_or(recipe.augment);
  settings.epochs = options.epochs.value_or(recipe.epochs);
  settings.seed = options.seed;
  return settings;
}

BatchChoice choose_global_batch(const Options& options, const Recipe& recipe, int ranks,
                                std::int64_t samples, const BatchProbe& probe) {
  auto batch = wanted_batch(options, recipe, ranks, samples, probe);
  if (batch.global <= samples) return batch;
  return {samples, fmt::format("lowered from {} to the size of the data", batch.global)};
}

std::int64_t choose_micro_batch(const Options& options, std::int64_t local_batch,
                                std::optional<std::int64_t> wanted, const BatchProbe& probe) {
  const auto start =
      std::min(local_batch, options.micro_batch.value_or(wanted.value_or(local_batch)));
  if (options.sync_bn && start < local_batch) {
    throw std::invalid_argument(
        fmt::format("--sync-bn needs a rank's {} samples in one pass, and --micro-batch is {}; "
                    "leave one of them out",
                    local_batch, start));
  }
  const auto fits = largest_that_fits(options, start, probe);
  if (fits == start) return fits;
  if (options.micro_batch) {
    throw std::invalid_argument(
        fmt::format("out of memory with --micro-batch {}; {} fits", start, fits));
  }
  // On a resume, the local batch may be larger than what was typed, as there may be fewer ranks.
  if (options.batch_per_gpu.value_or(0) >= local_batch) {
    throw std::invalid_argument(
        fmt::format("out of memory with --batch-per-gpu {0}; {1} fits. To keep the batch, add "
                    "--micro-batch {1}",
                    *options.batch_per_gpu, fits));
  }
  if (options.sync_bn) {
    throw std::invalid_argument(
        fmt::format("out of memory with {} samples a rank, and --sync-bn rules out accumulation; "
                    "--batch-per-gpu {} fits",
                    local_batch, fits));
  }
  return fits;
}

std::int64_t room_to_balance(const Options& options, const Settings& settings, int ranks,
                             const BatchProbe& probe) {
  const auto even = share(settings.global_batch, 0, ranks).count;
  if (options.micro_batch || settings.micro_batch < even) return settings.micro_batch;
  for (auto extra = std::min(even, settings.global_batch - even); extra > even / 8; extra /= 2) {
    if (probe(even + extra, false)) return even + extra;
  }
  return even;
}

void choose_learning_rate(Settings& settings, const Options& options, const Recipe& recipe,
                          std::int64_t samples, int ranks) {
  const bool sgd = settings.optimizer == OptimizerKind::sgd;
  settings.lr = options.lr.value_or(learning_rate_for(settings.optimizer, recipe));
  // A learning rate that was tuned with a batch keeps its meaning on more ranks.
  auto tuned_for = recipe.reference_batch;
  const auto typed = options.global_batch ? options.global_batch : options.batch_per_gpu;
  if (options.lr && typed) tuned_for = std::min(*typed, samples);
  settings.lr_batch = options.lr_batch.value_or(tuned_for);
  settings.lr_scaling = options.lr_scaling.value_or(sgd ? Scaling::linear : Scaling::sqrt);
  const double factor =
      rate_factor(settings.lr_scaling, batch_of_an_update(settings, ranks), settings.lr_batch);
  auto warmup_epochs = options.warmup_epochs;
  if (!warmup_epochs && recipe.warmup_share > 0) {
    warmup_epochs = recipe.warmup_share * static_cast<double>(settings.epochs);
  }
  settings.schedule = scaled_schedule(settings.lr, factor, options.schedule, settings.epochs,
                                      samples, warmup_epochs);
  auto norm = recipe.max_gradient_norm;
  if (norm == 0) norm = training::default_max_gradient_norm(training::trainer_policy, factor);
  settings.max_gradient_norm = options.clip.value_or(norm);
}

std::int64_t batch_of_an_update(const Settings& settings, int ranks) {
  return share(settings.global_batch, 0, settings.parallel.adasum ? ranks : 1).count;
}

std::int64_t batch_of_a_replica(const Settings& settings, int ranks, std::int64_t samples) {
  const auto batch = std::min(settings.global_batch, samples);
  const auto last = share(batch, settings.parallel.stages - 1, ranks);
  return last.first + last.count;
}

Recipe for_optimizer(Recipe recipe, OptimizerKind optimizer) {
  if (optimizer == OptimizerKind::muon) recipe.safe_batch = recipe.large_batch.muon_safe_batch;
  if (optimizer != OptimizerKind::lars) return recipe;
  recipe.safe_batch *= recipe.large_batch.lars_gain;
  const double norm = recipe.large_batch.lars_max_gradient_norm;
  if (norm > 0) recipe.max_gradient_norm = norm;
  return recipe;
}

std::optional<std::string> warning_of_large_batch(const Settings& settings, const Recipe& recipe) {
  if (settings.global_batch <= recipe.safe_batch) return std::nullopt;
  std::string cure = "Use a smaller batch, or more --epochs";
  if (!is_for_large_batches(settings.optimizer)) {
    cure =
        fmt::format("--optimizer muon has a safe limit of {}", recipe.large_batch.muon_safe_batch);
  }
  return fmt::format(
      "warning: a global batch of {} is past {}'s safe limit of {}, and may cost accuracy. {}",
      settings.global_batch, settings.model, recipe.safe_batch, cure);
}

std::optional<std::string> warning_of_few_steps(const Settings& settings, std::int64_t samples) {
  const auto steps = settings.epochs * ((samples - 1) / settings.global_batch + 1);
  if (steps >= training::few_steps) return std::nullopt;
  return fmt::format(
      "warning: the whole run has only {}, which is too few to learn much; use a smaller "
      "--global-batch, or more --epochs",
      counted(steps, "training step"));
}

std::optional<std::string> warning_of_small_batch_norm(const Settings& settings, int ranks) {
  auto samples = settings.global_batch;
  std::string cure = "use a larger batch";
  if (!settings.sync_bn) {
    const auto replicas = ranks / settings.parallel.stages;
    const auto local_batch = std::max<std::int64_t>(1, settings.global_batch / replicas);
    samples = std::min(local_batch, settings.micro_batch);
    if (local_batch >= training::few_samples_for_batch_norm) {
      cure = "use a larger --micro-batch, if it fits";
    } else if (samples == local_batch && ranks > 1 && settings.parallel.is_plain()) {
      cure += ", or add --sync-bn";
    }
  }
  if (samples >= training::few_samples_for_batch_norm) return std::nullopt;
  return fmt::format("warning: batch norm sees only {} at a time, which costs accuracy; {}",
                     counted(samples, "sample"), cure);
}

}  // namespace yoke::trainer
