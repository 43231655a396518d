#pragma once

// From flags and a recipe to the numbers of a run. Pure functions, which throw std::invalid_argument.

#include <functional>
#include <string>
#include <vector>

#include "trainer/options.hpp"

namespace yoke::trainer {

struct Settings {
  std::string model;
  OptimizerKind optimizer = OptimizerKind::sgd;
  double momentum = 0, weight_decay = 0, max_gradient_norm = 0, label_smoothing = 0;
  bool nesterov = false, sync_bn = false, compress = false;
  Augmentation augment;
  Precision precision = Precision::fp32;
  std::int64_t epochs = 0, seed = 0;

  std::int64_t global_batch = 1;
  std::int64_t micro_batch = 1;  ///< the most samples in one pass

  double lr = 0;
  std::int64_t lr_batch = 1;
  Scaling lr_scaling = Scaling::linear;
  Schedule schedule;
};

std::string model_name(const Options& options);

/// All but the precision, the batch and the rate.
Settings basic_settings(const Options& options, const Recipe& recipe);

/// The seconds that the slowest rank takes over a pass with so many samples; nothing if they do not fit on every rank.
/// It is timed well only if `precisely`.
using Rehearsal = std::function<std::optional<double>(std::int64_t samples, bool precisely)>;

struct BatchChoice {
  std::int64_t global = 0;
  std::string reason;  ///< empty if it is simply what the flags or the recipe say
};

BatchChoice choose_global_batch(const Options& options, const Recipe& recipe, int ranks, std::int64_t samples,
                                const Rehearsal& rehearse);

/// The largest piece of a rank's share that fits, or the user's. `wanted` is a piece to try first, if any.
std::int64_t choose_micro_batch(const Options& options, std::int64_t share, std::optional<std::int64_t> wanted,
                                const Rehearsal& rehearse);

/// The micro-batch under --balance: if memory allows, one with which a rank takes up to twice its share in one pass.
std::int64_t room_to_balance(const Options& options, const Settings& settings, int ranks, const Rehearsal& rehearse);

/// Sets the rate, its schedule and the clipping, once the global batch is known.
void choose_rate(Settings& settings, const Options& options, const Recipe& recipe, std::int64_t samples);

}  // namespace yoke::trainer
