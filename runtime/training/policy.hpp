#pragma once

// Every way in which the fronts train differently. Each option is here because a released result
// depends on it. A new front takes the defaults, which are the trainer's.

#include <cstdint>

namespace yoke::training {

/// Says how an epoch's short last batch counts, in the gradient and in the epoch's mean loss.
enum class Weighting : std::uint8_t {
  per_sample,  ///< Every sample weighs the same, so a short batch makes a smaller update.
  per_step,    ///< Every training step weighs the same, as in a plain PyTorch loop.
};

/// Says how the ranks' batch-norm statistics, and other buffers, become one set.
enum class BufferAveraging : std::uint8_t {
  by_samples,  ///< A rank counts by its part of the global batch.
  by_ranks,    ///< All ranks count equally.
};

/// Says what follows a loss that is NaN or infinite.
enum class NonFiniteLoss : std::uint8_t {
  stop,
  /// The run stops if a parameter is no longer finite either, and otherwise warns. A program may
  /// have skipped that update itself, as loss scaling does.
  stop_if_weights_follow,
};

struct RunPolicy {
  Weighting weighting = Weighting::per_sample;
  /// Of a short batch, a rank gets at least this many samples, or none.
  std::int64_t min_local_batch = 1;
  BufferAveraging buffer_averaging = BufferAveraging::by_samples;
  NonFiniteLoss non_finite_loss = NonFiniteLoss::stop;
  /// Whether gradients are clipped by default under a learning rate that was scaled far up.
  bool clip_steep_learning_rates = true;
};

inline constexpr RunPolicy trainer_policy{};

/// A program on DataParallel must learn what it would in one process, so its gradients are left
/// alone. LibTorch's batch norm fails on a single sample.
inline constexpr RunPolicy library_policy{.weighting = Weighting::per_step,
                                          .min_local_batch = 2,
                                          .buffer_averaging = BufferAveraging::by_ranks,
                                          .non_finite_loss = NonFiniteLoss::stop_if_weights_follow,
                                          .clip_steep_learning_rates = false};

/// A run with fewer training steps than this has hardly begun to learn, and gets a warning.
inline constexpr std::int64_t few_steps = 50;
/// So does batch norm over fewer samples than this, where the error rises steeply (Wu and He 2018).
inline constexpr std::int64_t few_samples_for_batch_norm = 8;

/// Returns the norm to which gradients are clipped unless the user says otherwise, or 0 for no
/// clipping. Far above the learning rate that was tuned, one steep batch can undo the run.
constexpr double default_max_gradient_norm(const RunPolicy& policy, double learning_rate_factor) {
  return policy.clip_steep_learning_rates && learning_rate_factor > 8 ? 1 : 0;
}

}  // namespace yoke::training
