#pragma once

#include "trainer/cli/run_state.hpp"

namespace yoke::trainer {

/// Collective. Opens the data of --evaluate. The run's own data keeps its split. Of other data with
/// no validation set, all is scored. The result's path is that of the validation folder, if any.
/// `weights` is the file or the checkpoint's folder that `card` came from.
Dataset open_for_scoring(World& world, const Options& options, const ModelCard& card,
                         const std::filesystem::path& weights, const Stage& stage);

/// Gives the data's labels the model's numbering. Classes are matched by name, or by order if the
/// weights have no `named_classes`. Throws std::invalid_argument if the data is not for the model.
void fit_data(Dataset& data, const ModelCard& card, bool named_classes);

}  // namespace yoke::trainer
