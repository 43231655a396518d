#include "trainer/data/archive_listing.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/cache.hpp"
#include "base/text.hpp"
#include "trainer/data/folder_listing.hpp"
#include "trainer/data/foreign_formats.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/shards.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// Returns the folders in which all images lie, as in "home/me/photos/".
std::string common_folder(const ArchiveIndex& index) {
  if (index.images.empty()) return {};
  const auto& first = index.images.begin()->first;
  const auto& last = index.images.rbegin()->first;
  const std::string common(first.begin(), std::ranges::mismatch(first, last).in1);
  return common.substr(0, common.rfind('/') + 1);
}

/// Reads an archive as it would read the folder that the archive unpacks to.
Listing list_archived_tree(const std::string& archive, const ArchiveIndex& index) {
  if (!index.damage.empty()) {
    throw std::invalid_argument(
        fmt::format("{} is damaged: {}. Copy it again", archive, index.damage));
  }
  for (const auto& name : index.images.empty() ? index.others : FileNames()) {
    refuse_foreign_format(fs::path(archive) / name);
  }
  const auto top = common_folder(index);
  std::set<std::string> images;
  for (const auto& [name, extent] : index.images) {
    images.insert(images.end(), name.substr(top.size()));
  }
  auto tree = ImageTree::of_members(fs::path(archive) / top, std::move(images));
  Listing listing;
  try {
    listing = list_tree(tree);
  } catch (const std::invalid_argument& error) {
    if (!tree.classes_in("").empty() && std::ranges::none_of(index.others, has_table_ending)) throw;
    throw std::invalid_argument(fmt::format(
        "{}. IDX files, CIFAR batches and a table of labels are read only once they are unpacked",
        error.what()));
  }
  listing.kind = "an archive";
  listing.origins = {{tree.full(""), archive}};
  listing.extents.clear();
  for (std::size_t at = 0; at < listing.paths.size(); at = listing.paths.find('\0', at) + 1) {
    listing.extents.push_back(index.images.at(top + &listing.paths[at]));
  }
  return listing;
}

Listing index_and_list(const ArchiveRequest& request) {
  const auto& archives = request.archives;
  std::vector<Shard> shards(archives.size());
  std::optional<Listing> tree;
  for_each_file(archives.size(), [&](std::size_t i) {
    const auto file = request.stage.copy_of(archives[i]);
    if (is_compressed(file)) {
      throw std::invalid_argument(fmt::format(
          "{} is compressed, so it cannot be read in place. Add --stage DIR, such as --stage "
          "$TMPDIR, to unpack it once on each node",
          archives[i]));
    }
    const auto index = index_archive(file, request.progress);
    shards[i] = shard_of(archives[i], index, request.labelled);
    if (archives.size() == 1 && request.labelled && shards[i].samples.empty()) {
      tree = list_archived_tree(archives[i], index);
    }
  });
  return tree ? *std::move(tree) : list_shards(request.path, std::move(shards), request.labelled);
}

/// Returns text that changes whenever one of the archives does.
std::string stamp_of(const ArchiveRequest& request) {
  std::string stamp = fmt::format("{} {}\n", request.path, request.stage.is_used());
  for (const auto& archive : request.archives) {
    struct stat status{};
    with_retries(archive, [&] {
      if (stat(archive.c_str(), &status) != 0) {
        throw std::system_error(errno, std::generic_category());
      }
    });
    stamp += fmt::format("{} {} {} {}.{}\n", archive, status.st_ino, status.st_size,
                         status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    request.progress();
  }
  return stamp + '\0';
}

}  // namespace

Listing list_archives(const ArchiveRequest& request) {
  const auto stamp = stamp_of(request);
  // The key leaves out the folder, so that a job's own copies of the data do not fill the cache.
  auto key = fmt::format("index 1 of yoke {}, labelled {}", YOKE_VERSION, request.labelled);
  for (const fs::path archive : request.archives) {
    std::error_code error;
    key += fmt::format("\n{} {}", archive.filename().string(), fs::file_size(archive, error));
  }
  auto cache = Cache::of_user("indexes");
  if (auto kept = cache.find(key); kept && kept->starts_with(stamp)) {
    return unpack(std::move(kept->erase(0, stamp.size())));
  }
  auto listing = index_and_list(request);
  cache.replace(key, stamp + pack(listing));
  if (!cache.failure().empty()) {
    listing.warnings.push_back(as_text(fmt::format(
        "the index of {} is not kept: {}. Set YOKE_CACHE to a folder that can be written",
        request.path, cache.failure())));
  }
  return listing;
}

}  // namespace yoke::trainer
