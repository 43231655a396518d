#include "trainer/cli/fine_tuning.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "runtime/training/policy.hpp"

namespace yoke::trainer {
namespace {

constexpr std::int64_t least_fine_tuning_batch = 32;

}  // namespace

FineTuning fine_tuning_for(const Options& options) {
  if (options.init.empty()) return FineTuning::none;
  const bool states_optimizer = options.lr || options.lr_batch || options.optimizer ||
                                options.nesterov || options.momentum || options.weight_decay;
  return states_optimizer ? FineTuning::sizes : FineTuning::all;
}

Recipe for_fine_tuning(Recipe recipe) {
  recipe.optimizer = OptimizerKind::adamw;
  recipe.adam_learning_rate = recipe.fine_tuning_learning_rate;
  recipe.reference_batch = least_fine_tuning_batch;
  recipe.warmup_share = 0.1;
  recipe.balances_classes = true;
  // Crops down to 8% of the area pay only in a long run.
  recipe.augment.padded_crop |= std::exchange(recipe.augment.resized_crop, false);
  return recipe;
}

Recipe sized_for(Recipe recipe, std::int64_t samples, int ranks) {
  constexpr std::int64_t least_steps_in_epoch = 50, least_epochs = 5, most_epochs = 40;
  const auto batch = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
      std::max(samples / least_steps_in_epoch, least_fine_tuning_batch)));
  const auto of_a_rank =
      std::max<std::int64_t>(batch / ranks, training::few_samples_for_batch_norm);
  recipe.batch_per_gpu = std::min(recipe.batch_per_gpu, of_a_rank);
  // That is 20 epochs for 300 samples, and 10 for four times as many.
  const std::int64_t epochs = std::llround(350 / std::sqrt(static_cast<double>(samples)));
  recipe.epochs = std::clamp(epochs, least_epochs, most_epochs);
  return recipe;
}

}  // namespace yoke::trainer
