#include "trainer/data/file_finder.hpp"

#include <algorithm>

namespace yoke::trainer {
namespace {

std::string_view without_image_ending(std::string_view path) {
  return has_image_ending(path) ? path.substr(0, path.rfind('.')) : path;
}

std::string stem_of_image(std::string_view path) {
  return std::string(without_image_ending(path.substr(path.rfind('/') + 1)));
}

bool end_alike(std::string_view one, std::string_view other) {
  if (one.size() < other.size()) std::swap(one, other);
  return one == other || (one.ends_with(other) && one[one.size() - other.size() - 1] == '/');
}

}  // namespace

std::string path_in_cell(std::string cell) {
  std::ranges::replace(cell, '\\', '/');
  return std::filesystem::path(cell).lexically_normal();
}

FileFinder::FileFinder(const FileNames& images) {
  for (const auto& image : images) by_stem_.emplace(stem_of_image(image), image);
}

FileNames FileFinder::matches(const std::string& cell) const {
  const auto path = path_in_cell(cell);
  FileNames found;
  for (auto [at, end] = by_stem_.equal_range(stem_of_image(path)); at != end; ++at) {
    const auto& image = at->second;
    if (end_alike(path, has_image_ending(path) ? image : without_image_ending(image))) {
      found.push_back(image);
    }
  }
  std::ranges::sort(found);
  return found;
}

}  // namespace yoke::trainer
