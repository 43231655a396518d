#pragma once

// Which files of a folder are images, and of which class. Everything here throws std::invalid_argument.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::trainer {

struct Listing {
  std::vector<std::string> classes;
  std::string paths;  ///< from the folder, each ended by a zero: a million small strings would cost twice the memory
  std::vector<std::int32_t> labels;
  std::int64_t train = 0;  ///< the files after these are the validation folder's
};

/// train/CLASS/... with val/ or test/, or class folders alone. Files at any depth count, through links too.
Listing list_classes(const std::filesystem::path& folder, const std::function<void()>& progress);

/// Every image at or below `path`, with label 0 and none for training. The paths begin with `path`.
Listing list_images(const std::filesystem::path& path, const std::function<void()>& progress);

/// The regular files of a folder that are not hidden, in order.
std::vector<std::filesystem::path> visible_files(const std::filesystem::path& folder);

/// For sending to other ranks.
std::string pack(const Listing& listing);
Listing unpack(std::string_view bytes);

}  // namespace yoke::trainer
