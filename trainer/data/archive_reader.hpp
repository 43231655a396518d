#pragma once

// These functions go through tar and zip files with libarchive. They throw what with_retries()
// throws, and std::invalid_argument for an archive whose members cannot be read in place.

#include <filesystem>
#include <functional>

#include "trainer/data/listing.hpp"

namespace yoke::trainer {

/// Returns whether the content is that of a tar or zip file, which may be compressed.
bool reads_as_archive(const std::filesystem::path& file);
/// Returns whether the file is compressed as a whole, as a .tar.gz is.
bool is_compressed(const std::filesystem::path& file);

/// What an archive holds, by normalised name. It leaves out hidden members. Of two members with one
/// name it keeps the later, as unpacking would.
struct ArchiveIndex {
  std::map<std::string, Extent> images{};
  std::map<std::string, std::string> labels{};  ///< These are the .cls and .json files' contents.
  std::vector<std::string> others{};
  std::string damage{};  ///< If this says why, members may be missing.
};

/// It reads the headers and the labels, and skips the images' bytes.
ArchiveIndex index_archive(const std::filesystem::path& file,
                           const std::function<void()>& progress);

/// Passes on a compressed file's bytes, as far as they are sound, with the count of those consumed.
void decompress(const std::filesystem::path& file,
                const std::function<void(std::string_view bytes, std::int64_t consumed)>& write);

}  // namespace yoke::trainer
