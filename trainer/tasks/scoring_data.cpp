#include "trainer/tasks/scoring_data.hpp"

#include <fmt/format.h>

#include <unordered_map>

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

}  // namespace

Dataset open_for_scoring(World& world, const Options& options, const ModelCard& card,
                         const std::filesystem::path& weights) {
  std::error_code error;
  const bool own = options.data.empty() || options.data == card.data ||
                   std::filesystem::equivalent(options.data, card.data, error);
  const double fraction =
      options.val_fraction.value_or(own && card.val_fraction > 0 ? card.val_fraction : 1);
  DataHistory history;
  world.together([&] {
    if (world.rank() == 0) history = history_of_weights(weights, card);
  });
  DataRequest request{own ? card.data : options.data, fraction, card.seed, card.preprocessing, 0};
  if (own) request.history = fraction == card.val_fraction ? history : DataHistory{};
  auto data = open_dataset(world, request);
  if (data.held_out) {
    const auto warning = warning_of_trained_samples(data, fraction, card, own, history.fingerprint);
    if (warning) data.warnings.push_back(*warning);
  }
  if (!data.validation_folder.empty()) {
    data.path = std::filesystem::path(data.path) / data.validation_folder;
  }
  // Only the files that are scored count towards the limit on bad ones.
  data.train.clear();
  return data;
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
  std::unordered_map<std::string_view, std::int32_t> known;
  for (std::size_t i = 0; i < card.classes.size(); ++i) {
    known.emplace(card.classes[i], static_cast<std::int32_t>(i));
  }
  std::vector<std::int32_t> numbers;
  for (const auto& name : data.classes) {
    if (!known.contains(name)) {
      throw std::invalid_argument(
          fmt::format("{} has the class '{}', which the model does not know", data.path, name));
    }
    numbers.push_back(known.at(name));
  }
  for (auto& label : data.labels) label = numbers[label];
  data.classes = card.classes;
}

}  // namespace yoke::trainer
