#pragma once

// These data sets have images of one size, and are read into memory as a whole. If the data cannot
// be used, the functions here throw std::invalid_argument and name the file. If the storage fails,
// they throw ReadFailure.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/shape.hpp"

namespace yoke::trainer {

/// A data set as its headers describe it, after a check against the sizes of the files.
struct Arrays {
  std::string kind;
  Shape shape;
  std::int64_t train = 0, test = 0;
  std::int64_t stored = 0;                   ///< Sample i is the stored image i % stored.
  std::vector<std::string> classes;          ///< This is empty if the classes have no names.
  std::vector<std::filesystem::path> files;  ///< These hold the images and the labels.

  /// Reads `stored` images and labels, with the training set first. The pixels are in channels-last
  /// order.
  std::function<void(std::uint8_t* pixels, std::int32_t* labels,
                     const std::function<void()>& progress)>
      read;
};

/// Each of these returns nothing if the folder holds no files of its format.
std::optional<Arrays> find_idx(const std::filesystem::path& folder);
std::optional<Arrays> find_cifar(const std::filesystem::path& folder);

/// Returns the training set of `data`, with the validation set of `other`, or all of it if it has
/// none. `what` is the user's name for `other`.
Arrays with_validation(const Arrays& data, const Arrays& other, const std::string& what);

inline constexpr std::string_view synthetic_prefix = "synthetic:";
inline bool is_synthetic(const std::string& path) { return path.starts_with(synthetic_prefix); }

/// Makes a data set from "CxHxW:CLASSES[:SAMPLES]". The samples of a class are noisy copies of one
/// random image.
Arrays synthetic(const std::string& specification);

}  // namespace yoke::trainer
