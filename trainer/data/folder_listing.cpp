#include "trainer/data/folder_listing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "trainer/data/bad_file_limit.hpp"
#include "trainer/data/foreign_formats.hpp"
#include "trainer/data/labels.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/split_names.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// Returns the folders in the root that are named as a split, with the most preferred first.
FileNames folders_named_for(ImageTree& tree, bool training) {
  std::multimap<int, std::string> by_precedence;
  for (const auto& name : tree.folders_in("")) {
    const auto meaning = parse_split_name(name);
    if (!meaning || meaning->for_training != training) continue;
    by_precedence.emplace(meaning->precedence, name + '/');
  }
  FileNames folders;
  for (const auto& [precedence, folder] : by_precedence) folders.push_back(folder);
  return folders;
}

/// Returns the images of a folder that has no class folders. They may lie in its one subfolder, as
/// in train/train/ and val/images/.
FileNames flat_images_in(ImageTree& tree, std::string folder) {
  const auto inside = tree.folders_in(folder);
  if (inside.size() == 1 && (inside[0] == "images" || folder == inside[0] + '/')) {
    folder += inside[0] + '/';
  }
  auto images = tree.loose_images_in(folder);
  if (images.empty() || !tree.classes_in(folder).empty()) return {};
  for (auto& image : images) image.insert(0, folder);
  return images;
}

/// Returns nothing unless nearly all the images have names such as cat.0.jpg, of several classes.
std::optional<Listing> list_by_names(ImageTree& tree, const std::string& folder) {
  std::vector<LabelledFile> files;
  FileNames others;
  const auto images = flat_images_in(tree, folder);
  for (const auto& image : images) {
    const auto parts = split(fs::path(image).filename().native(), '.');
    if (parts.size() == 3 && to_count(parts[1])) {
      files.push_back({image, parts[0]});
    } else {
      others.push_back(tree.full(image));
    }
  }
  Listing listing{.origins = {{tree.full("")}}, .train_folder = as_text(folder)};
  add_labelled(listing, std::move(files));
  if (listing.classes.size() < 2 || is_over_limit(std::ssize(others), std::ssize(images))) {
    return {};
  }
  if (!others.empty()) {
    listing.warnings.push_back(
        as_text("not used, for lack of a name such as cat.0.jpg: " + some_of(others, 3)));
  }
  return listing;
}

std::optional<Listing> list_flat_folders(ImageTree& tree) {
  const auto for_training = folders_named_for(tree, /*training=*/true);
  auto listing = list_by_names(tree, for_training.size() == 1 ? for_training[0] : "");
  if (!listing || listing->train_folder.empty()) return listing;
  FileNames unused;
  for (const auto& folder : folders_named_for(tree, /*training=*/false)) {
    const auto other =
        listing->validation_folder.empty() ? list_by_names(tree, folder) : std::nullopt;
    if (other) set_validation(*listing, *other, folder);
  }
  for (const auto& name : tree.folders_in("")) {
    const auto folder = as_text(name + '/');
    if (folder == listing->train_folder || folder == listing->validation_folder) continue;
    unused.push_back(as_text(tree.full(name + '/')));
  }
  if (!unused.empty()) {
    listing->warnings.push_back("not used, being neither the training nor the validation set: " +
                                some_of(unused));
  }
  return listing;
}

/// Returns the lists in a validation folder, and those beside it that are named after its split.
FileNames label_lists_for(const ImageTree& tree, const std::string& folder) {
  FileNames lists;
  for (const auto& place : {std::string(), folder}) {
    for (const auto& file : tree.other_files_in(place)) {
      const auto meaning = parse_split_name(file.stem());
      const bool fits = meaning && !meaning->for_training && !meaning->is_test();
      if (has_table_ending(file) && (fits || !place.empty())) lists.push_back(file);
    }
  }
  return lists;
}

/// Returns the listing with the flat `folder` as its validation set, if just one list labels that.
/// Otherwise it adds to `doubts` why each list does not.
std::optional<Listing> with_flat_validation(ImageTree& tree, const Layout& layout,
                                            const std::string& folder, FileNames& doubts) {
  const auto images = flat_images_in(tree, folder);
  if (images.empty()) return std::nullopt;
  std::optional<Listing> result;
  for (const auto& list : label_lists_for(tree, folder)) {
    auto listing = list_classes(tree, {layout.train, folder, {}, /*flat_validation=*/true});
    try {
      const auto name = fmt::format("{} with {}", folder, list.substr(tree.full("").size()));
      set_validation(listing, list_table_of(list, tree.full(""), images, listing.classes), name);
    } catch (const std::invalid_argument& error) {
      doubts.push_back(fmt::format("{} is not used, as {}", tree.full(folder), error.what()));
      continue;
    }
    if (result && (result->paths != listing.paths || result->labels != listing.labels)) {
      doubts.push_back(
          fmt::format("{} is not used, as {} differs from another list of its labels. "
                      "Choose one with --val-data",
                      tree.full(folder), list));
      return std::nullopt;
    }
    if (!result) result = std::move(listing);
  }
  return result;
}

Listing list_class_folders(ImageTree& tree) {
  auto layout = choose_layout(tree);
  if (layout.train.empty()) return list_classes(tree, layout);
  FileNames doubts;
  for (const auto& folder : folders_named_for(tree, /*training=*/false)) {
    const bool is_chosen = layout.validation.starts_with(folder);
    if (!layout.validation.empty() && !is_chosen) continue;
    // A flat test/ usually has no labels, or made-up ones in a sample submission.
    if (parse_split_name(folder).value_or(SplitName{}).is_test()) break;
    if (auto listing = with_flat_validation(tree, layout, folder, doubts)) {
      return *std::move(listing);
    }
  }
  layout.warnings.insert(layout.warnings.end(), doubts.begin(), doubts.end());
  return list_classes(tree, layout);
}

}  // namespace

Listing list_tree(ImageTree& tree) {
  if (auto listing = list_flat_folders(tree)) return *std::move(listing);
  try {
    return list_class_folders(tree);
  } catch (const std::invalid_argument& error) {
    FileNames tables;
    for (const auto& file : tree.other_files_in("")) {
      if (lower_case(file.extension()) == ".csv") tables.push_back(file);
    }
    if (tables.empty()) throw;
    throw std::invalid_argument(fmt::format("{}. If a table has the labels, give it as --data: {}",
                                            error.what(), some_of(tables, 5)));
  }
}

Listing list_classes(ImageTree& tree, const Layout& layout) {
  Listing listing{.origins = {{tree.full("")}},
                  .train_folder = as_text(layout.train),
                  .validation_folder = as_text(layout.validation)};
  auto& classes = listing.classes;
  for (const auto& [name, files] : tree.classes_in(layout.train)) {
    for (const auto& file : files) listing.add(file, std::ssize(classes));
    classes.push_back(name);
  }
  if (classes.empty()) {
    for (const auto& file : tree.other_files_in("")) refuse_foreign_format(file);
    for (const auto& folder : tree.folders_in("")) {
      for (const auto& file : tree.other_files_in(folder + '/')) refuse_foreign_format(file);
    }
    throw std::invalid_argument(fmt::format(
        "{} holds no IDX files, no CIFAR batches, no tar shards with labels, and no folders of "
        "images, one for each class",
        tree.full("")));
  }
  listing.train = std::ssize(listing.labels);
  if (!layout.validation.empty() && !layout.flat_validation) {
    for (const auto& [name, files] : tree.classes_in(layout.validation)) {
      const auto found = std::ranges::lower_bound(classes, name);
      if (found == classes.end() || *found != name) {
        throw std::invalid_argument(
            fmt::format("{} has the class '{}', and {} has no images of it. Give both the same "
                        "class folders, or move the first away",
                        tree.full(layout.validation), name, tree.full(layout.train)));
      }
      for (const auto& file : files) listing.add(file, found - classes.begin());
    }
  }
  for (const auto& warnings : {layout.warnings, describe_unused(tree, layout)}) {
    std::ranges::transform(warnings, std::back_inserter(listing.warnings), as_text);
  }
  return listing;
}

}  // namespace yoke::trainer
