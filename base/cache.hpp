#pragma once

// Keeps what is slow to make on disk, for all of a user's jobs.
//
// An entry is written under a private name and then linked into place, so a reader finds all of it
// or nothing. The first writer wins, and the others adopt its value, so jobs that start together
// agree. There is no lock that a killed job could leave behind. An entry holds its whole key and a
// checksum, and one that fails either is made anew.

#include <filesystem>
#include <optional>
#include <string>

namespace yoke {

class Cache {
 public:
  /// The folder is `name` in $YOKE_CACHE, in $XDG_CACHE_HOME/yoke, or in ~/.cache/yoke.
  static Cache of_user(const std::string& name);
  explicit Cache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<std::string> find(const std::string& key) const;

  /// Stores `value` unless the key has one already, and returns the value that holds.
  std::string keep(const std::string& key, const std::string& value);

  /// Stores `value` in place of any that the key has.
  void replace(const std::string& key, const std::string& value);

  /// Returns why a value could not be stored, or "".
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  void store(const std::string& key, const std::string& value, bool overwrite);

  std::filesystem::path folder_;
  std::string failure_;
};

}  // namespace yoke
