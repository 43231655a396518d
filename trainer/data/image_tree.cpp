#include "trainer/data/image_tree.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

struct FolderEntry {
  fs::path path;
  bool is_folder = false, is_file = false, is_link = false;
};

/// The type usually comes with the name, so that only a link costs another system call.
FolderEntry examine_entry(const fs::directory_entry& entry) {
  const auto ask = [](const auto& question) {
    std::error_code error;
    const bool yes = question(error);
    if (may_pass(error)) throw std::system_error(error);
    return yes;
  };
  return {entry.path(), ask([&](auto& error) { return entry.is_directory(error); }),
          ask([&](auto& error) { return entry.is_regular_file(error); }),
          ask([&](auto& error) { return entry.is_symlink(error); })};
}

/// Returns a folder's entries in sorted order, less the hidden ones.
std::vector<FolderEntry> visible_entries(const fs::path& folder) {
  std::vector<FolderEntry> entries;
  with_retries(folder, [&] {
    entries.clear();
    for (const auto& entry : fs::directory_iterator(folder)) {
      if (!is_hidden(entry.path().filename())) entries.push_back(examine_entry(entry));
    }
  });
  std::sort(entries.begin(), entries.end(),
            [](auto& a, auto& b) { return a.path.native() < b.path.native(); });
  return entries;
}

/// A file with an image extension is not opened yet. There may be millions, and a bad one should be
/// reported later instead of being dropped here.
bool is_image_file(const FolderEntry& entry) {
  if (entry.is_folder) return false;
  if (has_image_ending(entry.path.native())) return entry.is_file || entry.is_link;
  return entry.is_file && !has_archive_ending(entry.path) &&
         is_image(start_of_file(entry.path, 18));
}

fs::path real_path_of(const fs::path& folder) {
  fs::path real;
  with_retries(folder, [&] { real = fs::canonical(folder); });
  return real;
}

void sort_and_drop_repeats(FileNames& names) {
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
}

}  // namespace

bool is_hidden(const fs::path& name) {
  const auto& text = name.native();
  if (text.starts_with('.')) return text != "..";
  return text == "__MACOSX" || text == "@eaDir" || text == "lost+found" ||
         text.starts_with(stage_prefix);
}

bool has_image_ending(std::string_view path) {
  static const std::set<std::string> endings{".jpg", ".jpeg", ".jpe", ".jfif", ".png",  ".bmp",
                                             ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"};
  const auto dot = path.rfind('.');
  return dot != std::string::npos && endings.contains(lower_case(std::string(path.substr(dot))));
}

bool has_archive_ending(const fs::path& file) {
  const auto name = lower_case(file.filename());
  static const auto endings = words(".tar .zip .tgz .tbz2 .txz .tar.gz .tar.bz2 .tar.xz .tar.zst");
  return std::ranges::any_of(endings, [&](auto& ending) { return name.ends_with(ending); });
}

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : visible_entries(folder)) {
    if (entry.is_file) files.push_back(entry.path);
  }
  return files;
}

FileNames images_under(const fs::path& top, const std::function<void()>& progress,
                       std::size_t enough) {
  FileNames files;
  // The parent folders count as seen, because a link to one would bring in the other classes.
  std::set<fs::path> seen;
  for (auto above = real_path_of(fs::absolute(top).parent_path()); seen.insert(above).second;) {
    above = above.parent_path();
  }
  seen.erase(real_path_of(top));
  for (std::vector<fs::path> folders{top}; !folders.empty() && files.size() < enough; progress()) {
    const auto folder = folders.back();
    folders.pop_back();
    if (!seen.insert(real_path_of(folder)).second) continue;
    for (const auto& entry : visible_entries(folder)) {
      if (entry.is_folder) folders.push_back(entry.path);
      if (is_image_file(entry)) files.push_back(entry.path.string());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

ImageTree::ImageTree(const fs::path& root, std::set<std::string> assumed,
                     std::function<void()> progress)
    : root_(root / ""), assumed_(std::move(assumed)), progress_(std::move(progress)) {}

ImageTree ImageTree::of_members(const fs::path& root, std::set<std::string> members) {
  ImageTree tree(root, std::move(members), [] {});
  tree.is_archive_ = true;
  return tree;
}

FileNames ImageTree::assumed_under(const std::string& folder) const {
  FileNames files;
  for (auto file = assumed_.lower_bound(folder);
       file != assumed_.end() && file->starts_with(folder); ++file) {
    files.push_back(*file);
  }
  return files;
}

/// Returns whether only the assumed images are left of a folder.
bool ImageTree::is_gone(const std::string& folder) const {
  if (is_archive_) return true;
  return !assumed_under(folder).empty() && type_of_file(full(folder)) == fs::file_type::not_found;
}

const FileNames& ImageTree::folders_in(const std::string& folder) {
  if (folders_.contains(folder)) return folders_.at(folder);
  FileNames names;
  for (const auto& file : assumed_under(folder)) {
    const auto slash = file.find('/', folder.size());
    if (slash == std::string::npos) continue;
    names.push_back(file.substr(folder.size(), slash - folder.size()));
  }
  if (!is_gone(folder)) {
    for (const auto& entry : visible_entries(full(folder))) {
      if (entry.is_folder) names.push_back(entry.path.filename());
    }
  }
  sort_and_drop_repeats(names);
  return folders_[folder] = std::move(names);
}

const ImageTree::Classes& ImageTree::classes_in(const std::string& folder) {
  if (classes_.contains(folder)) return classes_.at(folder);
  Classes classes;
  for (const auto& name : folders_in(folder)) {
    const auto path = folder + name;
    FileNames files;
    if (!is_gone(path + '/')) files = images_under(full(path), progress_);
    for (auto& file : files) file.erase(0, root_.size());
    if (const auto assumed = assumed_under(path + '/'); !assumed.empty()) {
      files.insert(files.end(), assumed.begin(), assumed.end());
      sort_and_drop_repeats(files);
    }
    if (!files.empty()) classes[as_text(name)] = std::move(files);
  }
  return classes_[folder] = std::move(classes);
}

FileNames ImageTree::loose_images_in(const std::string& folder) const {
  FileNames names;
  for (const auto& file : assumed_under(folder)) {
    if (file.find('/', folder.size()) == std::string::npos) {
      names.push_back(file.substr(folder.size()));
    }
  }
  if (is_gone(folder)) return names;
  for (const auto& entry : visible_entries(full(folder))) {
    if (is_image_file(entry)) names.push_back(entry.path.filename());
    progress_();
  }
  sort_and_drop_repeats(names);
  return names;
}

std::vector<fs::path> ImageTree::other_files_in(const std::string& folder) const {
  if (is_gone(folder)) return {};
  auto files = visible_files(full(folder));
  std::erase_if(files, [](const fs::path& file) { return has_image_ending(file.native()); });
  return files;
}

}  // namespace yoke::trainer
