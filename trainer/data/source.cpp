#include "trainer/data/source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "trainer/data/archive_reader.hpp"
#include "trainer/data/array_search.hpp"
#include "trainer/data/foreign_formats.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/split_names.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;
using SourceKind = Source::Kind;

constexpr std::size_t most_shards = 1'000'000;

[[noreturn]] void refuse_pattern(const std::string& pattern) {
  throw std::invalid_argument(fmt::format("{} stands for over a million shards", pattern));
}

FileNames choices_in_braces(const std::string& inside, const std::string& pattern) {
  const auto dots = inside.find("..");
  const auto first = to_count(inside.substr(0, dots));
  const auto last = dots == std::string::npos ? std::nullopt : to_count(inside.substr(dots + 2));
  if (!first || !last) return split(inside, ',');
  const auto [least, most] = std::minmax(*first, *last);
  if (static_cast<std::size_t>(most - least) >= most_shards) refuse_pattern(pattern);
  const auto width = inside.starts_with('0') ? dots : 0;
  FileNames numbers;
  for (std::int64_t number = least; number <= most; ++number) {
    numbers.push_back(fmt::format("{:0>{}}", number, width));
  }
  return numbers;
}

Source shards_of_pattern(const SourceRequest& request) {
  auto shards = expand_braces(request.path);
  std::ranges::sort(shards);
  shards.erase(std::unique(shards.begin(), shards.end()), shards.end());
  if (shards.empty() || shards[0] == request.path) {
    throw std::invalid_argument(
        fmt::format("{} {}: no such file or folder", request.flag, request.path));
  }
  for (const auto& shard : shards) {
    request.progress();
    if (type_of_file(shard) == fs::file_type::regular) continue;
    throw std::invalid_argument(fmt::format("{} {} stands for {}, and there is no such file",
                                            request.flag, request.path, shard));
  }
  return {request.path, SourceKind::archives, shards};
}

/// Shards may lie in the folder itself, or in folders such as train/ and val/. An archive beside
/// images is only what they were unpacked from.
FileNames shards_in_folder(const SourceRequest& request) {
  ImageTree tree(request.path, {}, request.progress);
  FileNames folders{""};
  for (const auto& name : tree.folders_in("")) {
    if (parse_split_name(name)) folders.push_back(name + '/');
  }
  FileNames shards;
  for (const auto& folder : folders) {
    for (const auto& file : tree.other_files_in(folder)) {
      if (has_archive_ending(file)) shards.push_back(file);
    }
  }
  const auto has_images = [&](const std::string& name) {
    return !images_under(tree.full(name), request.progress, /*enough=*/1).empty();
  };
  if (shards.empty() || std::ranges::any_of(tree.folders_in(""), has_images)) return {};
  // A few loose images may be a data set's preview.
  constexpr std::size_t most_previews = 3;
  return tree.loose_images_in("").size() > most_previews ? FileNames() : shards;
}

}  // namespace

std::vector<std::string> expand_braces(const std::string& pattern) {
  FileNames paths{""};
  for (std::size_t at = 0; at < pattern.size();) {
    const auto open = pattern.find('{', at);
    const auto close = pattern.find('}', open);
    const bool is_last = close == std::string::npos;
    const auto before = pattern.substr(at, is_last ? close : open - at);
    const auto choices =
        is_last ? FileNames{""}
                : choices_in_braces(pattern.substr(open + 1, close - open - 1), pattern);
    if (paths.size() * choices.size() > most_shards) refuse_pattern(pattern);
    FileNames longer;
    for (const auto& path : paths) {
      for (const auto& choice : choices) {
        longer.push_back(fmt::format("{}{}{}", path, before, choice));
      }
    }
    paths = std::move(longer);
    at = is_last ? pattern.size() : close + 1;
  }
  return paths;
}

Source identify_source(const SourceRequest& request) {
  const auto& path = request.path;
  if (is_synthetic(path)) return {path, SourceKind::arrays};
  const auto type = type_of_file(path);
  if (type == fs::file_type::not_found) return shards_of_pattern(request);
  if (type == fs::file_type::directory) {
    if (find_arrays(path, request.prefers_arrays, request.progress)) {
      return {path, SourceKind::arrays};
    }
    auto shards = shards_in_folder(request);
    return {path, shards.empty() ? SourceKind::folder : SourceKind::archives, std::move(shards)};
  }
  if (request.prefers_arrays && has_arrays_beside(path)) return {path, SourceKind::arrays};
  if (has_table_ending(path)) return {path, SourceKind::table};
  if (!has_archive_ending(path)) refuse_foreign_format(path);
  if (has_archive_ending(path) || reads_as_archive(path)) {
    return {path, SourceKind::archives, {path}};
  }
  find_arrays(path, /*take_first=*/false,
              request.progress);  // It throws unless the file is theirs.
  return {path, SourceKind::arrays};
}

}  // namespace yoke::trainer
