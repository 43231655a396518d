#pragma once

#include <optional>

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

/// Where a run's first weights come from, as far as that matters to the preprocessing.
struct WeightsOrigin {
  bool given = false;               ///< They are not drawn at random.
  std::optional<ModelCard> card{};  ///< Published weights have none.
};

struct TrainingData {
  Dataset data;
  ModelCard card;
};

/// Collective: opens the data, and settles how its images become the model's input. A resumed
/// run has a `history`.
TrainingData open_training_data(World& world, const Options& options, const Recipe& recipe,
                                const Settings& settings, const WeightsOrigin& weights,
                                const std::optional<DataHistory>& history);

}  // namespace yoke::trainer
