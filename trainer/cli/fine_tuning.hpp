#pragma once

// The defaults of a run that starts from --init.

#include "trainer/cli/options.hpp"

namespace yoke::trainer {

/// Says which of its model's defaults a run replaces. A resume keeps that.
enum class FineTuning {
  none,
  sizes,  ///< The batch and the epochs. A learning rate that was given keeps its optimizer.
  all,    ///< The optimizer, its learning rate, the augmentation and the class weights too.
};

/// Returns what a new run replaces.
FineTuning fine_tuning_for(const Options& options);

/// Returns the recipe with what FineTuning::all replaces besides the sizes.
Recipe for_fine_tuning(Recipe recipe);

/// Returns the recipe with the batch and the epochs for a training set of so many samples.
Recipe sized_for(Recipe recipe, std::int64_t samples, int ranks);

}  // namespace yoke::trainer
