#pragma once

// These walk folders. They follow symbolic links, leave out hidden entries, and throw what
// with_retries() throws.

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace yoke::trainer {

using FileNames = std::vector<std::string>;

/// The folder of --stage's copies begins so. It may lie within the data.
inline constexpr auto stage_prefix = "yoke-stage-";

/// Returns true for a hidden name, and for one that archivers, file servers and --stage add.
bool is_hidden(const std::filesystem::path& name);
bool has_image_ending(std::string_view path);
bool has_archive_ending(const std::filesystem::path& file);

/// Returns the regular files of a folder, in sorted order.
std::vector<std::filesystem::path> visible_files(const std::filesystem::path& folder);

/// Returns the images at any depth below `top`, in sorted order. Their paths begin with `top`. It
/// looks no further once it has `enough`.
FileNames images_under(const std::filesystem::path& top, const std::function<void()>& progress,
                       std::size_t enough = SIZE_MAX);

/// The images in a data set's folder, read as they are asked for. All paths are relative to that
/// root. The path of a folder ends with a slash, and that of the root is empty.
class ImageTree {
 public:
  /// Each folder that has images, by its name as text, with those images.
  using Classes = std::map<std::string, FileNames>;

  /// The tree holds the images in `assumed`, whether or not they still exist.
  ImageTree(const std::filesystem::path& root, std::set<std::string> assumed,
            std::function<void()> progress);

  /// Returns the tree of an archive, which holds only its `members`.
  static ImageTree of_members(const std::filesystem::path& root, std::set<std::string> members);

  /// Returns the names of the folders in `folder`, in sorted order.
  const FileNames& folders_in(const std::string& folder);
  const Classes& classes_in(const std::string& folder);
  /// Returns the names of the images that lie in `folder` itself.
  [[nodiscard]] FileNames loose_images_in(const std::string& folder) const;
  /// Returns the full paths of the files in `folder` that are not named as images.
  [[nodiscard]] std::vector<std::filesystem::path> other_files_in(const std::string& folder) const;

  /// Returns the path by which the user knows a file or a folder.
  [[nodiscard]] std::string full(const std::string& path) const { return root_ + path; }

 private:
  [[nodiscard]] FileNames assumed_under(const std::string& folder) const;
  [[nodiscard]] bool is_gone(const std::string& folder) const;

  std::string root_;
  std::set<std::string> assumed_;
  bool is_archive_ = false;
  std::function<void()> progress_;
  std::map<std::string, FileNames> folders_;
  std::map<std::string, Classes> classes_;
};

}  // namespace yoke::trainer
