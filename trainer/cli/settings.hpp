#pragma once

// These pure functions turn flags and a recipe into the numbers of a run. They throw
// std::invalid_argument.

#include <functional>
#include <string>
#include <vector>

#include "trainer/cli/fine_tuning.hpp"

namespace yoke::trainer {

/// The members' names are the keys of a stored format.
struct Settings {
  std::string model;
  OptimizerKind optimizer = OptimizerKind::sgd;
  double momentum = 0, weight_decay = 0, max_gradient_norm = 0, label_smoothing = 0;
  bool nesterov = false, sync_bn = false, compress = false;
  Augmentation augment;
  Precision precision = Precision::fp32;
  std::int64_t epochs = 0, seed = 0;

  std::int64_t global_batch = 1;
  std::int64_t micro_batch = 1;  ///< One forward and backward pass takes at most so many samples.

  double lr = 0;
  std::int64_t lr_batch = 1;
  Scaling lr_scaling = Scaling::linear;
  Schedule schedule;

  FineTuning fine_tuning = FineTuning::none;
  bool balanced_classes = false;
  double ema = 0;
  Parallelism parallel;
};

std::string model_name(const Options& options);

/// Returns the end of a message about memory, such as "raise --gpu-memory-limit".
std::string advice_for_more_memory(const Options& options);

/// Returns all settings but the precision, the batch, the learning rate and `fine_tuning`.
Settings basic_settings(const Options& options, const Recipe& recipe);

/// Returns the seconds that the slowest rank takes for a forward and backward pass over so many
/// samples, or nothing if they do not fit on every rank. The time is reliable only if `precisely`.
using BatchProbe = std::function<std::optional<double>(std::int64_t samples, bool precisely)>;

struct BatchChoice {
  std::int64_t global = 0;
  std::string reason;  ///< It is empty if the batch is simply what the flags or the recipe say.
};

/// The batch is never larger than the data set of `samples`.
BatchChoice choose_global_batch(const Options& options, const Recipe& recipe, int ranks,
                                std::int64_t samples, const BatchProbe& probe);

/// Returns the user's micro-batch, or else the largest that fits of a rank's `local_batch`.
/// `wanted` is a size to try first.
std::int64_t choose_micro_batch(const Options& options, std::int64_t local_batch,
                                std::optional<std::int64_t> wanted, const BatchProbe& probe);

/// Returns the micro-batch for --balance. If memory allows, a rank can take up to twice its even
/// part of the batch in one pass.
std::int64_t room_to_balance(const Options& options, const Settings& settings, int ranks,
                             const BatchProbe& probe);

/// Sets the learning rate, its schedule and the clipping, once the global batch is known.
void choose_learning_rate(Settings& settings, const Options& options, const Recipe& recipe,
                          std::int64_t samples, int ranks = 1);

/// Returns the batch to which the learning rate is scaled.
std::int64_t batch_of_an_update(const Settings& settings, int ranks);
/// Returns the most samples of a full batch that one copy of the model takes.
std::int64_t batch_of_a_replica(const Settings& settings, int ranks, std::int64_t samples);

/// Returns the recipe with the safe batch and the clipping of an optimizer.
Recipe for_optimizer(Recipe recipe, OptimizerKind optimizer);
std::optional<std::string> warning_of_large_batch(const Settings& settings, const Recipe& recipe);

std::optional<std::string> warning_of_few_steps(const Settings& settings, std::int64_t samples);
/// This applies to a model that has batch norm.
std::optional<std::string> warning_of_small_batch_norm(const Settings& settings, int ranks);

}  // namespace yoke::trainer
