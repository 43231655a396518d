#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/image_files.hpp"

namespace yoke::trainer {

/// How images become a model's input. It is stored with the weights.
struct Preprocessing {
  Shape shape;
  double crop_ratio = 1;          ///< of the shorter side, for a centre crop of an image file
  std::vector<double> mean, std;  ///< for each channel, of pixels from 0 to 1
};

/// What weights that were published for ImageNet expect, given a side.
Preprocessing imagenet_preprocessing(std::int64_t side, bool resized_crop);

struct Dataset {
  std::string path, kind;
  std::string fingerprint;  ///< differs for other samples, labels or splits
  Shape shape;
  std::vector<std::string> classes;
  std::vector<std::int64_t> train, eval;  ///< sample numbers
  std::vector<std::int32_t> labels;       ///< of the stored samples

  // One of the two:
  std::shared_ptr<std::uint8_t> pixels;
  std::shared_ptr<ImageFiles> files;

  /// Large synthetic sets repeat themselves.
  [[nodiscard]] std::int64_t stored(std::int64_t sample) const { return sample % std::ssize(labels); }
};

struct DataRequest {
  std::string path;  ///< empty for Fashion-MNIST
  double val_fraction = 0.1;
  std::int64_t seed = 0;
  Preprocessing for_files;
  std::optional<std::int64_t> cache_bytes;
};

/// Collective. Recognises the data by its content. It is listed once for the job, and held once on each node.
Dataset open_dataset(World& world, const DataRequest& request);

/// Collective. Images with no classes, all in `eval`.
Dataset open_images(World& world, const DataRequest& request);

/// For data with `pixels`: their own size, mean and deviation, with grey as three channels if `colour`.
Preprocessing measure_preprocessing(const Dataset& data, bool colour);

}  // namespace yoke::trainer
