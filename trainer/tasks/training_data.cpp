#include "trainer/tasks/training_data.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace yoke::trainer {
namespace {

/// Arrays keep their own size. Given weights keep the scale of the pixels that they were trained
/// on.
Preprocessing preprocessing_for_arrays(const Dataset& data, const Preprocessing& for_files,
                                       const Recipe& recipe, const WeightsOrigin& weights) {
  const bool colour = recipe.colour_only || (weights.card && for_files.shape.channels == 3);
  auto preprocessing = measure_preprocessing(data, colour);
  const bool knows_scale = weights.card || (weights.given && recipe.colour_only);
  if (knows_scale && preprocessing.shape.channels == for_files.shape.channels) {
    preprocessing.mean = for_files.mean;
    preprocessing.std = for_files.std;
  }
  return preprocessing;
}

void check_trainable(const Dataset& data, const Options& options) {
  if (data.classes.size() < 2) {
    throw std::invalid_argument(
        fmt::format("{} has only the class '{}'; give the folder that holds the class folders, or "
                    "train/ and val/",
                    data.path, data.classes.front()));
  }
  if (!data.removed.empty()) {
    std::set<std::int32_t> left;
    for (const auto sample : data.train) {
      if (!std::ranges::binary_search(data.removed, sample)) left.insert(data.labels[sample]);
    }
    if (left.size() < 2) {
      throw std::invalid_argument(
          fmt::format("without its removed files, {} has training images of fewer than two "
                      "classes. Put good files in their place",
                      data.path));
    }
  }
  if (!data.files && options.image_size.value_or(data.shape.height) != data.shape.height) {
    throw std::invalid_argument(
        fmt::format("--image-size works only with image folders, and this {} data is {}x{}; leave "
                    "out the flag, or TRAINER_IMAGE_SIZE",
                    data.kind, data.shape.height, data.shape.width));
  }
}

}  // namespace

TrainingData open_training_data(World& world, const Options& options, const Recipe& recipe,
                                const Settings& settings, const WeightsOrigin& weights,
                                const std::optional<DataHistory>& history) {
  auto preprocessing = imagenet_preprocessing(recipe.image_size, settings.augment.resized_crop);
  if (weights.card) preprocessing = weights.card->preprocessing;
  if (options.image_size) {
    preprocessing.shape.height = preprocessing.shape.width = *options.image_size;
  }
  const double val_fraction = options.val_fraction.value_or(DataRequest().val_fraction);
  auto data = open_dataset(world, {options.data, val_fraction, options.seed, preprocessing,
                                   options.cache_bytes, history});
  if (!data.files) preprocessing = preprocessing_for_arrays(data, preprocessing, recipe, weights);
  world.together([&] { check_trainable(data, options); });

  ModelCard card{settings.model, data.classes, preprocessing,
                 data.path,      val_fraction, options.seed};
  if (data.kind != "synthetic") card.data = std::filesystem::absolute(data.path).lexically_normal();
  return {std::move(data), std::move(card)};
}

}  // namespace yoke::trainer
