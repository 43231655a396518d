#include "trainer/tasks/training_data.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "trainer/data/arrays.hpp"

namespace yoke::trainer {
namespace {

/// Arrays keep their own size. Given weights keep the scale of the pixels that they were trained
/// on.
Preprocessing preprocessing_for_arrays(const Dataset& data, const Preprocessing& for_files,
                                       const Recipe& recipe, const WeightsOrigin& weights) {
  const bool colour = recipe.colour_only || (weights.card && for_files.shape.channels == 3);
  auto preprocessing = measure_preprocessing(data, colour);
  const bool is_stated = weights.program != nullptr && !weights.program->mean.empty();
  const bool knows_scale = weights.card || is_stated || (weights.given && recipe.colour_only);
  if (knows_scale && preprocessing.shape.channels == for_files.shape.channels) {
    preprocessing.mean = for_files.mean;
    preprocessing.std = for_files.std;
  }
  return preprocessing;
}

/// Returns a path that holds in any working directory.
std::string lasting_path(const std::string& data) {
  if (data.empty() || is_synthetic(data)) return data;
  return std::filesystem::absolute(data).lexically_normal();
}

void check_trainable(const Dataset& data, const Options& options) {
  if (data.train.empty()) {
    throw std::invalid_argument(
        fmt::format("{} has {} files for testing, and none for training", data.path, data.kind));
  }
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

void check_fit(const Dataset& data, const ModelCard& card, const exported::Program& program) {
  const auto& [channels, height, width] = program.image;
  if (card.preprocessing.shape != program.image) {
    throw std::invalid_argument(
        fmt::format("{} was exported for images of {}x{}x{}, and {} has {}x{}x{}. Export it with "
                    "an example of that shape",
                    card.model, channels, height, width, data.path, data.shape.channels,
                    data.shape.height, data.shape.width));
  }
  if (std::ssize(data.classes) != program.classes) {
    throw std::invalid_argument(
        fmt::format("{0} was exported for {1} classes, and {2} has {3}. Create the model for {3}, "
                    "such as with num_classes={3}, and export it again",
                    card.model, program.classes, data.path, data.classes.size()));
  }
}

/// An exported model fixes the images' shape. The user may also have stated their scale.
void adapt(Preprocessing& preprocessing, const exported::Program& program, const Options& options) {
  const auto& image = program.image;
  if (options.image_size && (*options.image_size != image.height || image.height != image.width)) {
    throw std::invalid_argument(
        fmt::format("the model was exported for images of {}x{}, so it cannot take --image-size "
                    "{}. Leave out the flag, or export it with an example of that size",
                    image.height, image.width, *options.image_size));
  }
  preprocessing.shape = image;
  for (auto* values : {&preprocessing.mean, &preprocessing.std}) {
    if (std::ssize(*values) == image.channels) continue;
    const auto sum = std::accumulate(values->begin(), values->end(), 0.0);
    values->assign(image.channels, sum / static_cast<double>(values->size()));
  }
  if (program.mean.empty()) return;
  preprocessing.mean = program.mean;
  preprocessing.std = program.std;
}

}  // namespace

Preprocessing preprocessing_for_files(const Options& options, const Recipe& recipe,
                                      bool resized_crop, const WeightsOrigin& weights) {
  auto preprocessing = imagenet_preprocessing(recipe.image_size, resized_crop);
  if (weights.card) preprocessing = weights.card->preprocessing;
  if (options.image_size) {
    preprocessing.shape.height = preprocessing.shape.width = *options.image_size;
  }
  if (weights.program != nullptr) adapt(preprocessing, *weights.program, options);
  return preprocessing;
}

TrainingData open_training_data(World& world, const Options& options, const Recipe& recipe,
                                const Settings& settings, const WeightsOrigin& weights,
                                const std::optional<DataHistory>& history, const Stage& stage) {
  Preprocessing preprocessing;
  world.together([&] {
    preprocessing =
        preprocessing_for_files(options, recipe, settings.augment.resized_crop, weights);
  });
  const double val_fraction = options.val_fraction.value_or(DataRequest().val_fraction);
  auto data = open_dataset(world, {options.data, val_fraction, options.seed, preprocessing,
                                   options.cache_bytes, history, options.val_data, stage});
  if (!data.files) preprocessing = preprocessing_for_arrays(data, preprocessing, recipe, weights);

  ModelCard card{settings.model,          data.classes, preprocessing,
                 lasting_path(data.path), val_fraction, options.seed};
  card.val_data = lasting_path(options.val_data);
  card.of_files = data.files != nullptr;
  world.together([&] {
    check_trainable(data, options);
    if (weights.program != nullptr) check_fit(data, card, *weights.program);
  });
  return {std::move(data), std::move(card)};
}

}  // namespace yoke::trainer
