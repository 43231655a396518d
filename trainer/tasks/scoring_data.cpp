#include "trainer/tasks/scoring_data.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/data/labels.hpp"
#include "trainer/tasks/data_history.hpp"

namespace yoke::trainer {
namespace {

/// Returns a warning if the run may have trained on samples that are held out of `data` now.
/// `trained_on` is the run's fingerprint, or "" if that is not known.
std::optional<std::string> warning_of_trained_samples(const Dataset& data, double fraction,
                                                      const ModelCard& card, bool own,
                                                      const std::string& trained_on) {
  const bool same =
      !trained_on.empty() && fingerprint_with(data, {card.val_fraction, card.seed}) == trained_on;
  if (own && !same && !trained_on.empty()) {
    return fmt::format(
        "{} does not have the samples that the run had, so those held out now may include some "
        "that it was trained on",
        data.path);
  }
  // A smaller fraction holds out some of the same samples.
  if (fraction <= card.val_fraction || !(own || same)) return std::nullopt;
  const auto warning =
      fmt::format("{} has the run's {}, so the score includes some that it was trained on",
                  data.path, own || !data.files ? "samples" : "samples, by their file names");
  if (card.val_fraction == 0) return warning + ". The run held out none";
  return fmt::format("{}. With --val-fraction {}, only those that it held out are scored", warning,
                     card.val_fraction);
}

/// Only the files that are scored count towards the limit on bad ones.
Dataset without_training_set(Dataset data) {
  const auto& where = data.validation_folder;
  if (where.ends_with('/')) {
    data.path = std::filesystem::path(data.path) / where;
  } else if (!where.empty()) {
    data.path += " (" + where + ")";
  }
  data.train.clear();
  return data;
}

}  // namespace

Dataset open_for_scoring(World& world, const Options& options, const ModelCard& card,
                         const std::filesystem::path& weights, const Stage& stage) {
  std::error_code error;
  const bool own = options.data.empty() || options.data == card.data ||
                   std::filesystem::equivalent(options.data, card.data, error);
  const auto val_data = options.val_data.empty() && own ? card.val_data : options.val_data;
  if (!val_data.empty()) {
    return without_training_set(open_dataset(world, {val_data, 1, card.seed, card.preprocessing, 0,
                                                     std::nullopt, "", stage, "--val-data"}));
  }
  const double fraction =
      options.val_fraction.value_or(own && card.val_fraction > 0 ? card.val_fraction : 1);
  DataHistory history;
  world.together([&] {
    if (world.rank() == 0) history = history_of_weights(weights, card);
  });
  DataRequest request{own ? card.data : options.data, fraction, card.seed, card.preprocessing, 0};
  request.stage = stage;
  if (own) {
    request.history =
        fraction == card.val_fraction ? history : DataHistory{.of_files = card.of_files};
  }
  auto data = open_dataset(world, request);
  if (data.held_out) {
    const auto warning = warning_of_trained_samples(data, fraction, card, own, history.fingerprint);
    if (warning) data.warnings.push_back(*warning);
  }
  return without_training_set(std::move(data));
}

void fit_data(Dataset& data, const ModelCard& card, bool named_classes) {
  const auto& shape = card.preprocessing.shape;
  if (data.shape != shape &&
      (data.shape != Shape{1, shape.height, shape.width} || shape.channels != 3)) {
    throw std::invalid_argument(fmt::format(
        "the model takes images of {}x{}x{}, and {} has {}x{}x{}", shape.channels, shape.height,
        shape.width, data.path, data.shape.channels, data.shape.height, data.shape.width));
  }
  if (data.classes.empty() || (!named_classes && data.classes.size() == card.classes.size())) {
    return;
  }
  const auto numbers =
      match_classes(data.classes, data.numbered, card.classes, data.path, data.warnings);
  if (const auto unknown = std::ranges::find(numbers, -1); unknown != numbers.end()) {
    throw std::invalid_argument(fmt::format("{} has the class '{}', which the model does not know",
                                            data.path, data.classes[unknown - numbers.begin()]));
  }
  for (auto& label : data.labels) label = numbers[label];
  data.classes = card.classes;
}

}  // namespace yoke::trainer
