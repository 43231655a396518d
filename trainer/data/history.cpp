#include "trainer/data/history.hpp"

#include <fmt/format.h>

#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// A dangling link is a bad file, and not one that was removed.
bool was_removed(const fs::path& file) {
  return type_of_file(file, /*follow_link=*/false) == fs::file_type::not_found;
}

void mark_bad_files(Listing& listing, const fs::path& root, const std::set<std::string>& files) {
  if (files.empty()) return;
  std::int64_t sample = 0;
  for (std::size_t at = 0; at < listing.paths.size(); ++sample) {
    const std::string file = &listing.paths[at];
    at += file.size() + 1;
    if (!files.contains(file)) continue;
    (was_removed(root / file) ? listing.removed : listing.suspects).push_back(sample);
  }
}

}  // namespace

Listing list_as_before(const fs::path& root, const DataHistory& history, HoldOut hold_out,
                       const std::function<void()>& progress) {
  std::set<std::string> bad_files;
  for (const auto& text : history.bad_files) {
    // A name may really hold what looks like an escaped byte.
    const auto name = from_text(text);
    bad_files.insert(name == text || was_removed(root / text) ? name : text);
  }
  ImageTree tree(root, bad_files, progress);
  const auto list_if_same = [&](const auto& read_layout) -> std::optional<Listing> {
    Listing listing;
    try {
      listing = list_classes(tree, read_layout(tree));
    } catch (const std::invalid_argument&) {
      return std::nullopt;
    }
    const auto& labels = listing.labels;
    const auto split = split_samples(labels, listing.train, std::ssize(labels), hold_out);
    if (fingerprint_of(listing.paths, labels, split.train) != history.fingerprint) return {};
    mark_bad_files(listing, root, bad_files);
    return listing;
  };
  if (!history.fingerprint.empty()) {
    if (auto listing = list_if_same(choose_layout)) return std::move(*listing);
    if (auto listing = list_if_same(layout_by_exact_names)) {
      listing->warnings.push_back(as_text(fmt::format(
          "this run keeps the splits and classes that it began with. A new run would read {} "
          "differently, or refuse it",
          root.string())));
      return std::move(*listing);
    }
  }
  ImageTree as_it_is(root, {}, progress);
  return list_classes(as_it_is, choose_layout(as_it_is));
}

}  // namespace yoke::trainer
