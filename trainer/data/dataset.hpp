#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/history.hpp"
#include "trainer/data/image_files.hpp"

namespace yoke::trainer {

/// Describes how images become a model's input. It is stored with the weights.
struct Preprocessing {
  Shape shape;
  /// A centre crop of an image file takes this fraction of the shorter side.
  double crop_ratio = 1;
  /// These have a value for each channel, for pixels that range from 0 to 1.
  std::vector<double> mean, std;
};

/// Returns the preprocessing that published ImageNet weights expect, for images of this side.
Preprocessing imagenet_preprocessing(std::int64_t side, bool resized_crop);

struct Dataset {
  std::string path, kind;
  std::string fingerprint;  ///< This changes with the samples, the labels or the split.
  Shape shape;
  std::vector<std::string> classes;
  std::vector<std::int64_t> train, eval;  ///< These are sample indices, in ascending order.
  std::vector<std::int32_t> labels;       ///< There is one for each stored sample.

  // Exactly one of these two is set.
  std::shared_ptr<std::uint8_t> pixels;
  std::shared_ptr<ImageFiles> files;

  bool held_out = false;  ///< The data has no validation set of its own.
  /// These are as in Listing.
  std::string train_folder, validation_folder;
  std::vector<std::string> warnings;
  std::vector<std::int64_t> suspects, removed;
  std::map<std::string, std::string> damaged;
  std::int64_t lost = 0;
  bool numbered = false;

  /// Returns the index at which a sample is stored. Large synthetic data sets repeat their images.
  [[nodiscard]] std::int64_t stored(std::int64_t sample) const {
    return sample % std::ssize(labels);
  }
};

struct DataRequest {
  std::string path;  ///< An empty path means Fashion-MNIST.
  double val_fraction = 0.1;
  std::int64_t seed = 0;
  Preprocessing for_files;
  std::optional<std::int64_t> cache_bytes;
  /// This is set if a run has used the data before. Only rank 0's content counts.
  std::optional<DataHistory> history{};
  std::string validation{};  ///< If this is given, it has the validation set.
  Stage stage{};
  const char* flag = "--data";  ///< Messages name this flag for the path.
};

/// Collective. Opens a data set, and recognises its format by its content. Files are listed once
/// for the job, and the data is held once on each node.
Dataset open_dataset(World& world, const DataRequest& request);

/// Collective. Opens images with no regard to labels, and puts them all in `eval`. Of arrays that
/// have a validation set, it takes only that.
Dataset open_images(World& world, const DataRequest& request);

/// Returns the fingerprint that `held_out` data would have if it were split in another way.
std::string fingerprint_with(const Dataset& data, HoldOut hold_out);

/// Returns the image size, mean and standard deviation of a data set that has `pixels`. If `colour`
/// is set, grey images become three channels.
Preprocessing measure_preprocessing(const Dataset& data, bool colour);

}  // namespace yoke::trainer
