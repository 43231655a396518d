#include "trainer/data/unlabelled.hpp"

#include <fmt/format.h>

#include "trainer/data/archive_listing.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {

Source identify_images(const std::string& path, const std::function<void()>& progress) {
  using std::filesystem::file_type;
  const auto type = type_of_file(path);
  if (type == file_type::directory && !images_under(path, progress, /*enough=*/1).empty()) {
    return {path};
  }
  if (type != file_type::directory && type != file_type::not_found) {
    if (has_image_ending(path) || is_image(start_of_file(path, 18))) return {path};
  }
  return identify_source({"--predict", path, /*prefers_arrays=*/false, progress});
}

Listing list_images(const Source& source, const Stage& stage,
                    const std::function<void()>& progress) {
  const auto& [path, kind, archives] = source;
  if (kind == Source::Kind::archives) {
    return list_archives({path, archives, false, stage, progress});
  }
  if (kind == Source::Kind::table) {
    return list_table({.file = path, .labelled = false, .progress = progress});
  }
  const bool is_folder = type_of_file(path) == std::filesystem::file_type::directory;
  Listing listing{.origins = {{""}}};
  for (const auto& file : is_folder ? images_under(path, progress) : FileNames{path}) {
    listing.add(file, 0);
  }
  if (listing.labels.empty()) throw std::invalid_argument(fmt::format("{} holds no images", path));
  return listing;
}

}  // namespace yoke::trainer
