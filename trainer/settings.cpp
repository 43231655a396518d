#include "trainer/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace yoke::trainer {
namespace {

constexpr double adamw_weight_decay = 0.05;

/// The largest of `start`, half of it and so on that fits.
std::int64_t largest_that_fits(std::int64_t start, const Rehearsal& rehearse) {
  for (auto count = start;; count = (count + 1) / 2) {
    if (rehearse(count, false)) return count;
    if (count == 1) {
      throw std::invalid_argument(
          "out of memory with a single sample; use a smaller model or image size, or raise --gpu-memory-limit");
    }
  }
}

/// Doubles the batch until it stops getting faster. Of those that are about as fast, the smallest learns best.
BatchChoice search(std::int64_t most, const std::string& limit, int ranks, const Rehearsal& rehearse) {
  constexpr double gain = 1.03;
  std::int64_t best = 0;
  double best_speed = 0;
  std::string end;
  for (auto count = largest_that_fits(std::min<std::int64_t>(8, most), rehearse); count <= most; count *= 2) {
    const auto seconds = rehearse(count, true);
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
  return {best * ranks, fmt::format("{} is the fastest, at {:.0f} samples/s a rank; {}", best, best_speed, end)};
}

}  // namespace

std::string model_name(const Options& options) { return options.model.empty() ? "sepcnn" : options.model; }

Settings basic_settings(const Options& options, const Recipe& recipe) {
  Settings settings;
  settings.model = model_name(options);
  settings.optimizer = options.optimizer;
  settings.momentum = options.momentum.value_or(0.9);
  settings.nesterov = options.nesterov.value_or(recipe.nesterov) && options.optimizer == OptimizerKind::sgd;
  if (options.nesterov.value_or(false) && (!settings.nesterov || settings.momentum == 0)) {
    throw std::invalid_argument("--nesterov needs --optimizer sgd and a --momentum above 0");
  }
  settings.weight_decay = options.weight_decay.value_or(
      options.optimizer == OptimizerKind::adamw ? adamw_weight_decay : recipe.weight_decay);

  settings.label_smoothing = options.label_smoothing.value_or(recipe.label_smoothing);
  settings.sync_bn = options.sync_bn;
  settings.compress = options.compress;
  settings.augment = options.augment.value_or(recipe.augment);
  settings.epochs = options.epochs.value_or(recipe.epochs);
  settings.seed = options.seed;
  return settings;
}

BatchChoice choose_global_batch(const Options& options, const Recipe& recipe, int ranks, std::int64_t samples,
                                const Rehearsal& rehearse) {
  if (options.global_batch) return {*options.global_batch, {}};
  if (options.batch_per_gpu) return {*options.batch_per_gpu * ranks, {}};
  const auto limit = fmt::format("the recipe's safe limit of {} in all", recipe.safe_batch);
  if (options.auto_batch) {
    return search(std::max<std::int64_t>(1, std::min(recipe.safe_batch, samples) / ranks),
                  samples < recipe.safe_batch ? "the size of the data" : limit, ranks, rehearse);
  }
  if (recipe.batch_per_gpu * ranks <= recipe.safe_batch) return {recipe.batch_per_gpu * ranks, {}};
  return {std::max<std::int64_t>(1, recipe.safe_batch / ranks) * ranks,
          fmt::format("lowered from {} a rank, for {}", recipe.batch_per_gpu, limit)};
}

std::int64_t choose_micro_batch(const Options& options, std::int64_t share, std::optional<std::int64_t> wanted,
                                const Rehearsal& rehearse) {
  const auto start = std::min(share, options.micro_batch.value_or(wanted.value_or(share)));
  if (options.sync_bn && start < share) {
    throw std::invalid_argument(
        fmt::format("--sync-bn needs a rank's {} samples in one pass, and --micro-batch is {}; leave one of them out",
                    share, start));
  }
  const auto fits = largest_that_fits(start, rehearse);
  if (fits == start) return fits;
  if (options.micro_batch) {
    throw std::invalid_argument(fmt::format("out of memory with --micro-batch {}; {} fits", start, fits));
  }
  // On a resume, the share may be larger than what was typed, as there may be fewer ranks.
  if (options.batch_per_gpu.value_or(0) >= share) {
    throw std::invalid_argument(
        fmt::format("out of memory with --batch-per-gpu {0}; {1} fits. To keep the batch, add --micro-batch {1}",
                    *options.batch_per_gpu, fits));
  }
  if (options.sync_bn) {
    throw std::invalid_argument(fmt::format(
        "out of memory with {} samples a rank, and --sync-bn rules out accumulation; --batch-per-gpu {} fits", share,
        fits));
  }
  return fits;
}

std::int64_t room_to_balance(const Options& options, const Settings& settings, int ranks, const Rehearsal& rehearse) {
  const auto even = share(settings.global_batch, 0, ranks).count;
  if (options.micro_batch || settings.micro_batch < even) return settings.micro_batch;
  for (auto extra = std::min(even, settings.global_batch - even); extra > even / 8; extra /= 2) {
    if (rehearse(even + extra, false)) return even + extra;
  }
  return even;
}

void choose_rate(Settings& settings, const Options& options, const Recipe& recipe, std::int64_t samples) {
  const bool sgd = options.optimizer == OptimizerKind::sgd;
  settings.lr = options.lr.value_or(sgd ? recipe.sgd_rate : recipe.adam_rate);
  // A rate that was tuned with a batch keeps its meaning on more ranks.
  const auto typed = options.global_batch ? options.global_batch : options.batch_per_gpu;
  settings.lr_batch = options.lr_batch.value_or(options.lr ? typed.value_or(recipe.rate_batch) : recipe.rate_batch);
  settings.lr_scaling = options.lr_scaling.value_or(sgd ? Scaling::linear : Scaling::sqrt);
  const double factor = rate_factor(settings.lr_scaling, settings.global_batch, settings.lr_batch);
  settings.schedule =
      scaled_schedule(settings.lr, factor, options.schedule, settings.epochs, samples, options.warmup_epochs);
  // Far above the rate that was tuned, one steep batch can undo the run.
  const bool steep = factor > 8 && recipe.max_gradient_norm == 0;
  settings.max_gradient_norm = options.clip.value_or(steep ? 1 : recipe.max_gradient_norm);
}

}  // namespace yoke::trainer
