#include "trainer/data/reading.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

namespace yoke::trainer {
namespace {

[[noreturn]] void throw_read_errno() { throw std::system_error(errno, std::generic_category()); }

}  // namespace

bool may_pass(std::error_code error) {
  // Each file system has its own errors for a lost server, so the lasting ones are listed instead.
  constexpr std::array lasting{ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, ELOOP, ENAMETOOLONG};
  return error && std::ranges::find(lasting, error.value()) == lasting.end();
}

void with_retries(const std::filesystem::path& path, const std::function<void()>& read) {
  constexpr int most_tries = 8;
  std::chrono::milliseconds pause(50);
  for (int tries = 1;; ++tries, pause *= 2) {
    try {
      return read();
    } catch (const std::system_error& error) {
      const auto problem = fmt::format("cannot read {}: {}", path.string(), error.code().message());
      if (!may_pass(error.code())) throw std::invalid_argument(problem);
      if (tries == most_tries) {
        throw ReadFailure(fmt::format(
            "{}, after {} tries. Check the storage, and then run the same command again", problem,
            tries));
      }
    }
    std::this_thread::sleep_for(pause);
  }
}

std::filesystem::file_type type_of_file(const std::filesystem::path& path, bool follow_link) {
  namespace fs = std::filesystem;
  fs::file_status status;
  with_retries(path, [&] { status = follow_link ? fs::status(path) : fs::symlink_status(path); });
  return status.type();
}

std::string start_of_file(const std::filesystem::path& path, std::int64_t most) {
  std::string start;
  try {
    with_retries(path, [&] { start = InputFile(path).read(most); });
  } catch (const std::invalid_argument&) {
    return {};
  }
  return start;
}

InputFile::InputFile(const std::filesystem::path& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  // O_NONBLOCK keeps a link to a pipe from hanging the reader. Regular files ignore it.
  if (!file_) throw_read_errno();
}

std::int64_t InputFile::size() const {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) throw_read_errno();
  return status.st_size;
}

std::string InputFile::read(std::int64_t most) {
  std::string bytes(most, '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const auto count = ::read(file_.get(), bytes.data() + done, bytes.size() - done);
    if (count < 0) throw_read_errno();
    if (count == 0) break;
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

}  // namespace yoke::trainer
