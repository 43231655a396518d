#pragma once

#include <memory>
#include <mutex>

#include "trainer/data/listing.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/stage.hpp"

namespace yoke::trainer {

/// Gives the bytes of each sample's image file, whether it lies in a folder or in an archive. An
/// archive is opened when it is first needed, and stays open. Any thread may call it.
class SampleFiles {
 public:
  /// It takes the paths, the origins and the extents out of the listing.
  SampleFiles(Listing& listing, Stage stage);

  [[nodiscard]] std::int64_t count() const { return std::ssize(starts_); }
  /// Returns the path by which the user knows a sample. That of a member begins with its archive's.
  [[nodiscard]] std::string path(std::int64_t sample) const;
  [[nodiscard]] bool has_archives() const;
  /// Returns Listing::paths.
  [[nodiscard]] std::string_view paths() const { return paths_; }

  /// Throws ReadFailure if the storage fails, and another std::runtime_error for a bad file.
  [[nodiscard]] std::string read(std::int64_t sample) const;

  /// Collective: copies the samples that are files of their own to the stage.
  void stage_files(World& world) const;

 private:
  [[nodiscard]] Extent extent_of(std::int64_t sample) const;
  [[nodiscard]] std::string read_file(const std::string& path) const;
  [[nodiscard]] std::string read_member(Extent extent) const;
  [[nodiscard]] std::shared_ptr<InputFile> open_archive(std::size_t origin) const;

  std::string paths_;
  std::vector<std::size_t> starts_;
  std::vector<Origin> origins_;
  std::vector<Extent> extents_;
  Stage stage_;

  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<InputFile>> open_;  ///< It has a place for the first origins.
};

}  // namespace yoke::trainer
