#include "trainer/data/layout.hpp"

#include <boost/algorithm/string/predicate.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "trainer/data/names.hpp"
#include "trainer/data/split_names.hpp"

namespace yoke::trainer {
namespace {

/// A folder in the root whose name may be that of a split.
struct SplitFolder {
  std::string name;
  SplitName meaning;
};
using SplitFolders = std::vector<SplitFolder>;

bool has_exact_split_name(const std::string& name) {
  return std::ranges::any_of(
      std::array{"train", "training", "val", "valid", "validation", "test", "testing"},
      [&](const char* exact) { return boost::iequals(name, exact); });
}

/// Of two folders for the same purpose, the one with the lower key is taken.
auto preference_key(const SplitFolder& folder) {
  const auto& meaning = folder.meaning;
  const bool exact = has_exact_split_name(folder.name);
  const int precedence = meaning.for_training && !exact ? 1 : meaning.precedence;
  return std::tuple(!meaning.rest.empty(), precedence, !exact);
}

SplitFolders split_folders(ImageTree& tree, bool for_training) {
  SplitFolders found;
  for (const auto& name : tree.folders_in("")) {
    const auto meaning = parse_split_name(name);
    if (meaning && meaning->for_training == for_training) found.push_back({name, *meaning});
  }
  std::ranges::stable_sort(found, {}, preference_key);
  return found;
}

/// Archives often unpack into a folder of their own name, as in seg_train/seg_train/CLASS.
std::string class_root_of(ImageTree& tree, const SplitFolder& folder) {
  auto path = folder.name + '/';
  const auto& inside = tree.folders_in(path);
  if (inside.size() != 1) return path;
  const auto inner = parse_split_name(inside.front());
  const bool doubled = inner && inner->for_training == folder.meaning.for_training &&
                       (inner->rest.empty() || inner->rest == folder.meaning.rest);
  return doubled ? path + inside.front() + '/' : path;
}

const ImageTree::Classes& classes_of(ImageTree& tree, const SplitFolder& folder) {
  return tree.classes_in(class_root_of(tree, folder));
}

/// Returns whether the folders are splits of one data set, by their names or by their classes.
bool belong_together(ImageTree& tree, const SplitFolder& train, const SplitFolder& other) {
  if (train.meaning.rest == other.meaning.rest) return true;
  const auto& classes = classes_of(tree, train);
  const auto names = tree.folders_in(class_root_of(tree, other));
  return std::ranges::any_of(names, [&](auto& name) { return classes.contains(as_text(name)); });
}

/// Returns the most preferred of the folders that have classes and `qualify`.
std::optional<SplitFolder> best_split_folder(
    ImageTree& tree, const SplitFolders& folders, const char* purpose,
    const std::function<bool(const SplitFolder&)>& qualifies) {
  std::optional<SplitFolder> best;
  for (const auto& folder : folders) {
    if (best && preference_key(*best) < preference_key(folder)) break;
    if (!qualifies(folder) || classes_of(tree, folder).empty()) continue;
    // Names that differ only in case have always been taken in their order.
    if (best && has_exact_split_name(folder.name)) break;
    if (best) {
      throw std::invalid_argument(
          fmt::format("either {}/ or {}/ could be the {} set. Rename the one to use to '{}'",
                      tree.full(best->name), tree.full(folder.name), purpose,
                      folder.meaning.for_training ? "train" : "val"));
    }
    best = folder;
  }
  return best;
}

/// Throws if reading the root's folders as classes would teach a model to tell the splits apart.
void refuse_splits_as_classes(ImageTree& tree, const SplitFolders& for_training,
                              const SplitFolders& for_validation) {
  const auto& classes = tree.classes_in("");
  std::map<std::string, std::string> training_by_rest;
  for (const auto& [name, meaning] : for_training) {
    if (classes.contains(as_text(name))) training_by_rest.emplace(meaning.rest, name);
  }
  for (const auto& folder : for_validation) {
    const auto& [name, meaning] = folder;
    if (!classes.contains(as_text(name))) continue;
    if (training_by_rest.contains(meaning.rest)) {
      const auto train = tree.full(training_by_rest.at(meaning.rest));
      throw std::invalid_argument(fmt::format(
          "{0}/ and {1}/ are named like splits, but {0}/ has no class folders with images. Sort "
          "the images into {0}/CLASS/. If the two are classes, move all classes into {2}",
          train, tree.full(name), tree.full("train/")));
    }
    if (meaning.rest.empty() && classes_of(tree, folder).size() > 1) {
      throw std::invalid_argument(fmt::format(
          "{}/ is named like a split and has class folders, but no training set lies beside it. "
          "Put the classes to train on in {}, or give the folder that holds them",
          tree.full(name), tree.full("train/")));
    }
  }
}

/// Returns the folders directly in a class's folder that have images.
std::set<std::string> image_folders_of(const FileNames& files) {
  std::set<std::string> names;
  for (const auto& file : files) {
    const auto begin = file.find('/') + 1;
    const auto end = file.find('/', begin);
    if (end != std::string::npos) names.insert(file.substr(begin, end - begin));
  }
  return names;
}

/// Returns warnings about those of the root's folders that are read as classes, and may be none.
std::vector<std::string> doubts_about_classes(ImageTree& tree) {
  const auto& classes = tree.classes_in("");
  if (classes.size() < 2) return {};
  FileNames named_like_splits;
  FileNames holding_splits;
  const auto first_inside = image_folders_of(classes.begin()->second);
  bool all_alike = first_inside.size() > 1;
  for (const auto& [name, files] : classes) {
    const auto inside = image_folders_of(files);
    all_alike = all_alike && inside == first_inside;
    // A "train" that holds only images is a class, like "bus".
    const auto meaning = parse_split_name(name);
    if (meaning && (inside.size() > 1 || (meaning->rest.empty() && !meaning->for_training))) {
      named_like_splits.push_back(tree.full(name + '/'));
    }
    std::set<bool> purposes;
    for (const auto& folder : inside) {
      if (const auto inner = parse_split_name(folder)) purposes.insert(inner->for_training);
    }
    if (purposes.size() == 2) holding_splits.push_back(tree.full(name + '/'));
  }
  std::vector<std::string> doubts;
  if (!named_like_splits.empty()) {
    doubts.push_back("read as classes, although named like splits: " + some_of(named_like_splits));
  }
  if (!holding_splits.empty()) {
    doubts.push_back("read as classes, although their folders are named like splits: " +
                     some_of(holding_splits));
  } else if (all_alike) {
    doubts.push_back(
        fmt::format("the folders in {} are read as classes, although each holds the same ones: {}",
                    tree.full(""), some_of({first_inside.begin(), first_inside.end()}, 5)));
  }
  for (auto& doubt : doubts) doubt += ". Splits are laid out as train/CLASS/ and val/CLASS/";
  return doubts;
}

std::string first_folder_named(ImageTree& tree, const std::vector<const char*>& names) {
  for (const char* name : names) {
    for (const auto& folder : tree.folders_in("")) {
      if (boost::iequals(folder, name)) return folder + '/';
    }
  }
  return {};
}

}  // namespace

Layout choose_layout(ImageTree& tree) {
  const auto for_training = split_folders(tree, true);
  const auto for_validation = split_folders(tree, false);
  const bool alone = tree.folders_in("").size() == 1;
  const auto train = best_split_folder(tree, for_training, "training", [&](const auto& folder) {
    if (alone || folder.meaning.rest.empty()) return true;
    return !classes_of(tree, folder).empty() &&
           std::ranges::any_of(for_validation, [&](const auto& other) {
             return belong_together(tree, folder, other);
           });
  });
  if (train) {
    const auto validation =
        best_split_folder(tree, for_validation, "validation", [&](const auto& folder) {
          return folder.meaning.rest.empty() || belong_together(tree, *train, folder);
        });
    return {class_root_of(tree, *train), validation ? class_root_of(tree, *validation) : ""};
  }
  // A split by itself is what --evaluate is often given.
  if (alone && !for_validation.empty() && classes_of(tree, for_validation.front()).size() > 1) {
    return {class_root_of(tree, for_validation.front()), ""};
  }
  refuse_splits_as_classes(tree, for_training, for_validation);
  return {"", "", doubts_about_classes(tree)};
}

Layout layout_by_exact_names(ImageTree& tree) {
  const auto train = first_folder_named(tree, {"train", "training"});
  if (train.empty() || tree.classes_in(train).empty()) return {};
  auto validation = first_folder_named(tree, {"val", "valid", "validation", "test", "testing"});
  if (!validation.empty() && tree.classes_in(validation).empty()) validation.clear();
  return {train, validation};
}

std::vector<std::string> describe_unused(ImageTree& tree, const Layout& layout) {
  std::vector<std::string> warnings;
  const auto warn = [&](const char* why, const FileNames& paths) {
    if (!paths.empty()) warnings.push_back(fmt::format("not used, {}: {}", why, some_of(paths)));
  };
  FileNames without_classes;
  FileNames others;
  for (const auto& name : layout.train.empty() ? FileNames() : tree.folders_in("")) {
    const auto path = name + '/';
    if (layout.train.starts_with(path) || layout.validation.starts_with(path)) continue;
    const auto meaning = parse_split_name(name);
    const bool flat = meaning && layout.validation.empty() && meaning->rest.empty() &&
                      classes_of(tree, {name, *meaning}).empty();
    (flat ? without_classes : others).push_back(tree.full(path));
  }
  warn("for lack of class folders with images", without_classes);
  warn("being neither the training nor the validation set", others);

  FileNames empty;
  const auto validation = layout.flat_validation ? "" : layout.validation;
  std::set<std::string> walked{"", layout.train, validation};
  for (const auto& folder : std::set{layout.train, validation}) {
    if (folder.empty() && !layout.train.empty()) continue;
    walked.insert(folder.substr(0, folder.find('/') + 1));
    const auto& classes = tree.classes_in(folder);
    for (const auto& name : tree.folders_in(folder)) {
      if (!classes.contains(as_text(name))) empty.push_back(tree.full(folder + name + '/'));
    }
  }
  warn("for lack of images", empty);
  for (const auto& folder : walked) {
    const auto loose = tree.loose_images_in(folder);
    if (loose.empty()) continue;
    warnings.push_back(fmt::format("not used, being in no class folder of {}: {}",
                                   tree.full(folder), some_of(loose, 3)));
  }
  return warnings;
}

}  // namespace yoke::trainer
