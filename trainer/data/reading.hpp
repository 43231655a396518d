#pragma once

// Reading from storage that may fail for a while, as a network file system does. Such an error says
// nothing about the data, so it must never count as a bad file or as bad input.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <system_error>

#include "base/process.hpp"

namespace yoke::trainer {

/// An error that may pass has outlasted the retries. It ends the job with status 1.
class ReadFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Returns false for no error, and for one that only the user can mend, such as a missing file or a
/// denied permission.
bool may_pass(std::error_code error);

/// Calls `read`, and calls it again for about six seconds while it throws a std::system_error that
/// may pass. It then throws ReadFailure. Any other std::system_error becomes std::invalid_argument.
/// Both name `path`.
void with_retries(const std::filesystem::path& path, const std::function<void()>& read);

/// Returns the type of the file, which is `not_found` if there is none. It retries likewise.
std::filesystem::file_type type_of_file(const std::filesystem::path& path, bool follow_link = true);

/// Returns up to `most` of a file's first bytes, or none if a lasting error prevents that. It
/// retries likewise.
std::string start_of_file(const std::filesystem::path& path, std::int64_t most);

/// Calls `work` for each index below `count`, on enough threads to hide a file server's latency. It
/// stops at the first exception, and throws that of the lowest index.
void for_each_file(std::size_t count, const std::function<void(std::size_t)>& work);

/// A file to read. Unlike a stream, it throws each error as std::system_error.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  [[nodiscard]] std::int64_t size() const;
  /// Returns the next bytes. They are fewer than `most` only at the end of the file.
  std::string read(std::int64_t most);
  /// Returns the bytes at an offset likewise. Any thread may call it.
  [[nodiscard]] std::string read_at(std::int64_t offset, std::int64_t most) const;

 private:
  Descriptor file_;
};

}  // namespace yoke::trainer
