#include "trainer/data/history.hpp"

#include <fmt/format.h>

#include "trainer/data/archive_listing.hpp"
#include "trainer/data/folder_listing.hpp"
#include "trainer/data/labels.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

using TreeReading = std::function<Listing(ImageTree&)>;

/// A dangling link is a bad file, and not one that was removed.
bool was_removed(const fs::path& file) {
  return type_of_file(file, /*follow_link=*/false) == fs::file_type::not_found;
}

/// Lists a source in several ways, as if the bad files that a run has met were all still there.
class SourceLister {
 public:
  SourceLister(const Source& source, const Stage& stage, const std::set<std::string>& bad_files,
               std::function<void()> progress)
      : source_(source),
        stage_(stage),
        root_(root_of(source.path)),
        progress_(std::move(progress)) {
    for (const auto& text : bad_files) {
      // A name may really hold what looks like an escaped byte.
      const auto name = from_text(text);
      bad_files_.insert(name == text || was_removed(root_ / text) ? name : text);
    }
    tree_.emplace(root_, bad_files_, progress_);
  }

  [[nodiscard]] const std::string& path() const { return source_.path; }

  Listing list(const TreeReading& read, const std::vector<std::string>& known = {}) {
    if (source_.kind == Source::Kind::archives) {
      return list_archives({source_.path, source_.archives, true, stage_, progress_});
    }
    if (source_.kind == Source::Kind::table) {
      return list_table({source_.path, true, known, bad_files_, progress_});
    }
    return read(*tree_);
  }

  void mark_bad_files(Listing& listing, std::int64_t first, std::int64_t end) const {
    std::set<fs::path> bad_paths;
    for (const auto& file : bad_files_) bad_paths.insert(root_ / file);
    std::size_t at = 0;
    for (std::int64_t sample = 0; sample < end && !bad_paths.empty(); ++sample) {
      const auto extent = listing.extents.empty() ? Extent{} : listing.extents[sample];
      const auto path = fs::path(listing.origins[extent.origin].prefix) / &listing.paths[at];
      at = listing.paths.find('\0', at) + 1;
      if (sample < first || !bad_paths.contains(path)) continue;
      const bool removed = extent.storage == Storage::file && was_removed(path);
      (removed ? listing.removed : listing.suspects).push_back(sample);
    }
  }

 private:
  const Source& source_;
  const Stage& stage_;
  fs::path root_;
  std::function<void()> progress_;
  std::set<std::string> bad_files_;
  std::optional<ImageTree> tree_;
};

class DataLister {
 public:
  DataLister(const FileSources& sources, const DataHistory& history,
             const std::function<void()>& progress)
      : data_(sources.data, sources.stage, history.bad_files, progress) {
    if (!sources.validation) return;
    validation_.emplace(*sources.validation, sources.stage, history.bad_validation_files, progress);
  }

  Listing list(const TreeReading& read) {
    auto listing = data_.list(read);
    if (!validation_) {
      data_.mark_bad_files(listing, 0, std::ssize(listing.labels));
      return listing;
    }
    if (listing.train < std::ssize(listing.labels)) {
      listing.warnings.push_back("not used, as --val-data takes its place: " +
                                 listing.validation_folder);
    }
    set_validation(listing, validation_->list(list_tree, listing.classes), validation_->path());
    data_.mark_bad_files(listing, 0, listing.train);
    validation_->mark_bad_files(listing, listing.train, std::ssize(listing.labels));
    return listing;
  }

 private:
  SourceLister data_;
  std::optional<SourceLister> validation_;
};

}  // namespace

fs::path root_of(const std::string& data) {
  std::error_code error;
  if (fs::is_directory(data, error)) return data;
  if (has_table_ending(data)) return fs::path(data).parent_path();
  const auto brace = data.find('{');
  return brace == std::string::npos ? fs::path(data)
                                    : fs::path(data.substr(0, brace)).parent_path();
}

Listing list_as_before(const FileSources& sources, const DataHistory& history, HoldOut hold_out,
                       const std::function<void()>& progress) {
  DataLister lister(sources, history, progress);
  const auto list_if_same = [&](const TreeReading& read) -> std::optional<Listing> {
    Listing listing;
    try {
      listing = lister.list(read);
    } catch (const std::invalid_argument&) {
      return std::nullopt;
    }
    const auto& labels = listing.labels;
    const auto split = split_samples(labels, listing.train, std::ssize(labels), hold_out);
    if (fingerprint_of(listing.paths, labels, split.train) != history.fingerprint) return {};
    return listing;
  };
  if (history.fingerprint.empty()) return DataLister(sources, {}, progress).list(list_tree);
  if (auto listing = list_if_same(list_tree)) return *std::move(listing);
  for (const auto earlier_layout : {choose_layout, layout_by_exact_names}) {
    if (sources.data.kind != Source::Kind::folder) break;
    auto listing =
        list_if_same([&](ImageTree& tree) { return list_classes(tree, earlier_layout(tree)); });
    if (!listing) continue;
    listing->warnings.push_back(as_text(fmt::format(
        "this run keeps the splits and classes that it began with. A new run would read {} "
        "differently, or refuse it",
        sources.data.path)));
    return *std::move(listing);
  }
  return DataLister(sources, {}, progress).list(list_tree);
}

}  // namespace yoke::trainer
