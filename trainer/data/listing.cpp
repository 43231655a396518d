#include "trainer/data/listing.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

void add_to_listing(Listing& listing, const FileNames& files, std::ptrdiff_t label) {
  for (const auto& file : files) listing.paths.append(file).push_back('\0');
  listing.labels.insert(listing.labels.end(), files.size(), static_cast<std::int32_t>(label));
}

}  // namespace

Listing list_classes(ImageTree& tree, const Layout& layout) {
  Listing listing{.train_folder = as_text(layout.train),
                  .validation_folder = as_text(layout.validation)};
  auto& classes = listing.classes;
  for (const auto& [name, files] : tree.classes_in(layout.train)) {
    add_to_listing(listing, files, std::ssize(classes));
    classes.push_back(name);
  }
  if (classes.empty()) {
    throw std::invalid_argument(fmt::format(
        "{} holds no IDX files, no CIFAR batches, and no folders of images, one for each class",
        tree.full("")));
  }
  listing.train = std::ssize(listing.labels);
  if (!layout.validation.empty()) {
    for (const auto& [name, files] : tree.classes_in(layout.validation)) {
      const auto found = std::ranges::lower_bound(classes, name);
      if (found == classes.end() || *found != name) {
        throw std::invalid_argument(
            fmt::format("{} has the class '{}', and {} has no images of it. Give both the same "
                        "class folders, or move the first away",
                        tree.full(layout.validation), name, tree.full(layout.train)));
      }
      add_to_listing(listing, files, found - classes.begin());
    }
  }
  for (const auto& warnings : {layout.warnings, describe_unused(tree, layout)}) {
    std::ranges::transform(warnings, std::back_inserter(listing.warnings), as_text);
  }
  return listing;
}

Listing list_images(const fs::path& path, const std::function<void()>& progress) {
  const auto type = type_of_file(path);
  if (type == fs::file_type::not_found) {
    throw std::invalid_argument(fmt::format("{} does not exist", path.string()));
  }
  Listing listing;
  add_to_listing(listing,
                 type == fs::file_type::directory ? images_under(path, progress) : FileNames{path},
                 0);
  if (listing.labels.empty()) {
    throw std::invalid_argument(fmt::format("{} holds no images", path.string()));
  }
  return listing;
}

std::string pack(const Listing& listing) {
  const nlohmann::json header{{"classes", listing.classes},
                              {"samples", listing.labels.size()},
                              {"train", listing.train},
                              {"train_folder", listing.train_folder},
                              {"validation_folder", listing.validation_folder},
                              {"warnings", listing.warnings},
                              {"suspects", listing.suspects},
                              {"removed", listing.removed}};
  auto bytes = header.dump() + '\n';
  bytes.append(reinterpret_cast<const char*>(listing.labels.data()),
               listing.labels.size() * sizeof(std::int32_t));
  return bytes + listing.paths;
}

Listing unpack(std::string_view bytes) {
  const auto header = nlohmann::json::parse(bytes.substr(0, bytes.find('\n')));
  bytes.remove_prefix(bytes.find('\n') + 1);
  Listing listing{.classes = header["classes"],
                  .labels = std::vector<std::int32_t>(header["samples"].get<std::size_t>()),
                  .train = header["train"],
                  .train_folder = header["train_folder"],
                  .validation_folder = header["validation_folder"],
                  .warnings = header["warnings"],
                  .suspects = header["suspects"],
                  .removed = header["removed"]};
  listing.paths = bytes.substr(bytes.copy(reinterpret_cast<char*>(listing.labels.data()),
                                          listing.labels.size() * sizeof(std::int32_t)));
  return listing;
}

}  // namespace yoke::trainer
