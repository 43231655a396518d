#include "trainer/data/reading.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <thread>

namespace yoke::trainer {
namespace {

[[noreturn]] void throw_read_errno() { throw std::system_error(errno, std::generic_category()); }

/// `read` is given the count of the bytes so far, the place for more, and how many may follow.
template <class Read>
std::string read_fully(std::int64_t most, const Read& read) {
  std::string bytes(most, '\0');
  std::int64_t done = 0;
  while (done < most) {
    const auto count = read(done, bytes.data() + done, most - done);
    if (count < 0) throw_read_errno();
    if (count == 0) break;
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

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

void for_each_file(std::size_t count, const std::function<void(std::size_t)>& work) {
  constexpr std::size_t most_threads = 8;
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::map<std::size_t, std::exception_ptr> failures;
  const auto take_turns = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        failures[i] = std::current_exception();
      }
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(count, most_threads)) threads.emplace_back(take_turns);
  threads.clear();
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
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
  return read_fully(
      most, [&](auto /*done*/, char* out, auto left) { return ::read(file_.get(), out, left); });
}

std::string InputFile::read_at(std::int64_t offset, std::int64_t most) const {
  return read_fully(most, [&](auto done, char* out, auto left) {
    return pread(file_.get(), out, left, offset + done);
  });
}

}  // namespace yoke::trainer
