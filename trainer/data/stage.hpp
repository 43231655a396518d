#pragma once

// Copies data to each node's own disk.
//
// A copy lies under its original's whole path, in a folder that only the user can read. It gets
// that name once it is complete, and has the original's time of change. So a job that was killed
// half way, a resume and another job all take what is there, and copy only the rest. Archives stay
// archives, so no member's name ever becomes a path.

#include <filesystem>
#include <functional>

#include "yoke/world.hpp"

namespace yoke::trainer {

class Stage {
 public:
  /// Rank 0 calls this as it copies, with the bytes of the originals.
  using ShowProgress = std::function<void(std::int64_t done, std::int64_t total)>;
  /// Returns the path of each file to copy.
  using Originals = std::function<std::string(std::size_t)>;

  Stage() = default;
  /// With an empty folder, nothing is copied.
  Stage(const std::string& folder, ShowProgress show);

  [[nodiscard]] bool is_used() const { return !folder_.empty(); }

  /// Returns where to read a file: its copy, or the original if nothing is staged.
  [[nodiscard]] std::filesystem::path copy_of(const std::filesystem::path& original) const;

  /// Collective: each node's first rank copies the files. It leaves out those that cannot be read.
  void copy_files(World& world, std::size_t count, const Originals& originals) const;
  /// Collective: does the same, and decompresses those that are compressed as a whole.
  void copy_archives(World& world, const std::vector<std::string>& archives) const;

 private:
  void copy(World& world, std::size_t count, const Originals& originals, bool archives) const;

  std::filesystem::path folder_;
  ShowProgress show_;
};

}  // namespace yoke::trainer
