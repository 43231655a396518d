#pragma once

// These functions list the samples of an image folder. They throw std::invalid_argument, or
// ReadFailure.

#include <cstdint>
#include <string_view>

#include "trainer/data/layout.hpp"

namespace yoke::trainer {

struct Listing {
  std::vector<std::string> classes;
  /// The paths are relative to the folder, and each ends with a zero byte. A million small strings
  /// would take twice the memory.
  std::string paths;
  std::vector<std::int32_t> labels;
  std::int64_t train = 0;  ///< This many files are for training, and the rest for validation.

  /// These two are those of the Layout.
  std::string train_folder, validation_folder;
  std::vector<std::string> warnings;
  /// These samples were bad files earlier in the run. The first still exist.
  std::vector<std::int64_t> suspects, removed;
};

Listing list_classes(ImageTree& tree, const Layout& layout);

/// Lists every image at or below `path`. All get label 0, and none is for training. The paths begin
/// with `path`.
Listing list_images(const std::filesystem::path& path, const std::function<void()>& progress);

/// These serialize a listing, so that it can be sent to other ranks.
std::string pack(const Listing& listing);
Listing unpack(std::string_view bytes);

}  // namespace yoke::trainer
