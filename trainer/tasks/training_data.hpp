#pragma once

#include <optional>

#include "trainer/cli/run_state.hpp"
#include "trainer/exported/program.hpp"

namespace yoke::trainer {

/// Where a run's model and first weights come from, as far as that matters to the preprocessing.
struct WeightsOrigin {
  bool given = false;                          ///< They are not drawn at random.
  std::optional<ModelCard> card{};             ///< Published weights have none.
  const exported::Program* program = nullptr;  ///< It is null for a built-in model.
};

struct TrainingData {
  Dataset data;
  ModelCard card;
};

/// Returns how image files become a model's input. Throws std::invalid_argument if an exported
/// model cannot take --image-size.
Preprocessing preprocessing_for_files(const Options& options, const Recipe& recipe,
                                      bool resized_crop, const WeightsOrigin& weights);

/// Collective: opens the data, and settles how its images become the model's input. A resumed
/// run has a `history`.
TrainingData open_training_data(World& world, const Options& options, const Recipe& recipe,
                                const Settings& settings, const WeightsOrigin& weights,
                                const std::optional<DataHistory>& history, const Stage& stage);

}  // namespace yoke::trainer
