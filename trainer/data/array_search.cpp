#include "trainer/data/array_search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/data/image_tree.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/split_names.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// Archives unpack into a subfolder, and torchvision keeps its downloads in raw/.
constexpr std::array array_places{"", "raw", "cifar-10-batches-bin", "cifar-100-binary"};

std::optional<Arrays> arrays_in(const fs::path& folder) {
  if (type_of_file(folder) != fs::file_type::directory) return std::nullopt;
  if (auto arrays = find_idx(folder)) return arrays;
  return find_cifar(folder);
}

Arrays arrays_of_file(const fs::path& file) {
  auto arrays = arrays_in(fs::absolute(file).parent_path());
  const auto is_named_alike = [&](const fs::path& own) {
    return own.filename() == file.filename();
  };
  if (arrays && std::ranges::any_of(arrays->files, is_named_alike)) return std::move(*arrays);
  throw std::invalid_argument(
      fmt::format("{} is not an IDX file or a CIFAR batch, a tar or zip archive, or a table that "
                  "ends in .csv, .tsv or .txt. Give the folder of the data",
                  file.string()));
}

/// Returns a description of another data set among the `others` of a root's folders, or "".
std::string other_data_set(const ImageTree& tree, const FileNames& others,
                           const std::function<void()>& progress) {
  FileNames with_images;
  for (const auto& name : others) {
    try {
      if (std::ranges::find(array_places, name) != array_places.end()) {
        if (const auto arrays = arrays_in(tree.full(name))) {
          return fmt::format("{} data in {}/", arrays->kind, tree.full(name));
        }
      }
      if (images_under(tree.full(name), progress, /*enough=*/1).empty()) continue;
    } catch (const std::invalid_argument&) {
      // What cannot be read is no data set, and is named as not used.
      continue;
    }
    with_images.push_back(tree.full(name + '/'));
    const auto meaning = parse_split_name(name);
    if (with_images.size() > 1 || (meaning && meaning->for_training)) {
      return "images in " + some_of(with_images);
    }
  }
  return {};
}

}  // namespace

bool has_arrays_beside(const fs::path& file) {
  return std::ranges::any_of(array_places, [&](const char* place) {
    return arrays_in(fs::absolute(file).parent_path() / place).has_value();
  });
}

std::optional<FoundArrays> find_arrays(const std::string& path, bool take_first,
                                       const std::function<void()>& progress) {
  if (is_synthetic(path)) return FoundArrays{synthetic(path.substr(synthetic_prefix.size()))};
  auto folder = fs::absolute(path);
  const bool is_file = type_of_file(path) != fs::file_type::directory;
  if (is_file && !take_first) return FoundArrays{arrays_of_file(path)};
  if (is_file) folder = folder.parent_path();
  for (const std::string place : array_places) {
    auto arrays = arrays_in(folder / place);
    if (!arrays) continue;
    FoundArrays found{std::move(*arrays)};
    if (is_file) return found;

    ImageTree tree(path, {}, progress);
    auto others = tree.folders_in("");
    std::erase(others, place);
    const auto rival = take_first ? "" : other_data_set(tree, others, progress);
    if (!rival.empty()) {
      const auto file = fs::path(path) / place / found.arrays.files.front().filename();
      throw std::invalid_argument(
          fmt::format("{} holds both {} data and {}. Use --data {} for the first, or move the "
                      "second to a folder of its own",
                      path, found.arrays.kind, rival, file.string()));
    }
    for (auto& name : others) name = tree.full(name) + '/';
    const auto loose = tree.loose_images_in("");
    for (const auto& name : loose) others.push_back(tree.full(name));
    if (!others.empty()) {
      found.warnings.push_back(fmt::format("not used, being no part of the {} data: {}",
                                           found.arrays.kind, some_of(others)));
    }
    return found;
  }
  if (is_file) return FoundArrays{arrays_of_file(path)};
  return std::nullopt;
}

}  // namespace yoke::trainer
