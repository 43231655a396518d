#include "trainer/data/listing.hpp"

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "trainer/data/image.hpp"
#include "trainer/text.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;
using Progress = std::function<void()>;

/// In order, without what is hidden or is an archiver's or a file server's own.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const auto name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX" && name != "@eaDir" && name != "lost+found") {
      entries.push_back(entry);
    }
  }
  if (error) throw std::invalid_argument(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  std::sort(entries.begin(), entries.end(), [](auto& a, auto& b) { return a.path().native() < b.path().native(); });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code error;
  return entry.is_directory(error);
}

/// A file that is named as a picture is not opened yet: there may be millions, and a bad one is to be named, not lost.
bool is_picture(const fs::directory_entry& entry) {
  static const std::set<std::string> endings{".jpg", ".jpeg", ".jpe", ".jfif", ".png",  ".bmp",
                                             ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"};
  std::error_code error;
  const bool regular = entry.is_regular_file(error);
  if (endings.contains(boost::to_lower_copy(entry.path().extension().string()))) {
    return regular || entry.is_symlink(error);
  }
  std::array<char, 18> start{};
  return regular &&
         is_image({start.data(),
                   static_cast<std::size_t>(
                       std::ifstream(entry.path(), std::ios::binary).read(start.data(), start.size()).gcount())});
}

Files pictures_under(const fs::path& top, const Progress& progress) {
  Files files;
  // A link back to a folder above would bring in the other classes.
  std::set<fs::path> seen;
  for (auto above = fs::canonical(fs::absolute(top).parent_path()); seen.insert(above).second;) {
    above = above.parent_path();
  }
  seen.erase(fs::canonical(top));
  for (std::vector<fs::path> folders{top}; !folders.empty(); progress()) {
    const auto folder = folders.back();
    folders.pop_back();
    if (!seen.insert(fs::canonical(folder)).second) continue;
    for (const auto& entry : entries_of(folder)) {
      if (is_folder(entry)) {
        folders.push_back(entry.path());
      } else if (is_picture(entry)) {
        files.push_back(entry.path().string());
      }
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::map<std::string, Files> by_class(const fs::path& folder, const Progress& progress) {
  std::map<std::string, Files> classes;
  for (const auto& entry : folder.empty() ? std::vector<fs::directory_entry>{} : entries_of(folder)) {
    auto files = is_folder(entry) ? pictures_under(entry.path(), progress) : Files{};
    if (!files.empty()) classes[as_text(entry.path().filename().string())] = std::move(files);
  }
  return classes;
}

fs::path child_named(const fs::path& folder, const std::vector<const char*>& names) {
  const auto entries = entries_of(folder);
  for (const char* name : names) {
    for (const auto& entry : entries) {
      if (is_folder(entry) && boost::iequals(entry.path().filename().string(), name)) return entry.path();
    }
  }
  return {};
}

void add(Listing& listing, const Files& files, std::size_t prefix, std::ptrdiff_t label) {
  for (const auto& file : files) listing.paths.append(file, prefix).push_back('\0');
  listing.labels.insert(listing.labels.end(), files.size(), static_cast<std::int32_t>(label));
}

}  // namespace

Listing list_classes(const fs::path& folder, const Progress& progress) {
  const auto validation_folder = child_named(folder, {"val", "valid", "validation", "test", "testing"});
  auto train_folder = child_named(folder, {"train", "training"});
  auto train = by_class(train_folder, progress);
  // With pictures straight inside it, "train" is a class, as "bus" is.
  const bool has_splits = !train.empty();
  if (!has_splits) train = by_class(train_folder = folder, progress);

  Listing listing;
  const auto prefix = (folder / "").string().size();
  for (const auto& [name, files] : train) {
    add(listing, files, prefix, std::ssize(listing.classes));
    listing.classes.push_back(name);
  }
  listing.train = std::ssize(listing.labels);
  for (const auto& [name, files] : by_class(has_splits ? validation_folder : "", progress)) {
    if (!train.contains(name)) {
      throw std::invalid_argument(fmt::format("{} has the class '{}', and {} has no images of it",
                                              validation_folder.string(), name, train_folder.string()));
    }
    add(listing, files, prefix, std::distance(train.begin(), train.find(name)));
  }
  return listing;
}

Listing list_images(const fs::path& path, const Progress& progress) {
  std::error_code error;
  if (!fs::exists(path, error)) throw std::invalid_argument(fmt::format("{} does not exist", path.string()));
  Listing listing;
  add(listing, fs::is_directory(path) ? pictures_under(path, progress) : Files{path}, 0, 0);
  if (listing.labels.empty()) throw std::invalid_argument(fmt::format("{} holds no images", path.string()));
  return listing;
}

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const auto& entry : entries_of(folder)) {
    if (std::error_code error; entry.is_regular_file(error)) files.push_back(entry.path());
  }
  return files;
}

std::string pack(const Listing& listing) {
  auto bytes = nlohmann::json{listing.classes, listing.train, listing.labels.size()}.dump() + '\n';
  bytes.append(reinterpret_cast<const char*>(listing.labels.data()), listing.labels.size() * sizeof(std::int32_t));
  return bytes + listing.paths;
}

Listing unpack(std::string_view bytes) {
  const auto header = nlohmann::json::parse(bytes.substr(0, bytes.find('\n')));
  bytes.remove_prefix(bytes.find('\n') + 1);
  Listing listing{header[0], {}, std::vector<std::int32_t>(header[2].get<std::size_t>()), header[1]};
  listing.paths = bytes.substr(
      bytes.copy(reinterpret_cast<char*>(listing.labels.data()), listing.labels.size() * sizeof(std::int32_t)));
  return listing;
}

}  // namespace yoke::trainer
