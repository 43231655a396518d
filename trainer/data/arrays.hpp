#pragma once

// Data sets whose images have one size, and are read whole into memory. Everything here throws std::invalid_argument,
// naming the file, for data that cannot be used.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/shape.hpp"

namespace yoke::trainer {

/// What the headers say, checked against the sizes of the files.
struct Arrays {
  std::string kind;
  Shape shape;
  std::int64_t train = 0, test = 0;
  std::int64_t stored = 0;           ///< sample i is stored image i % stored
  std::vector<std::string> classes;  ///< empty if they have no names

  /// Fills room for `stored` images, training ones first, with the channels of each pixel together.
  std::function<void(std::uint8_t* pixels, std::int32_t* labels, const std::function<void()>& progress)> read;
};

/// Each gives nothing if the folder holds no files of its kind.
std::optional<Arrays> find_idx(const std::filesystem::path& folder);
std::optional<Arrays> find_cifar(const std::filesystem::path& folder);

/// "CxHxW:CLASSES[:SAMPLES]": noisy copies of one random picture for each class.
Arrays synthetic(const std::string& specification);

}  // namespace yoke::trainer
