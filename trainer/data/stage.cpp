#include "trainer/data/stage.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <thread>

#include "trainer/data/archive_reader.hpp"
#include "trainer/data/image_tree.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

/// An archive may unpack to this many times its size, or to the least limit if that is more.
constexpr std::int64_t most_expansion = 100, least_limit = 64 << 20;

[[noreturn]] void fail_to_stage(const fs::path& path) {
  throw std::runtime_error(
      fmt::format("--stage cannot write {}: {}. Free some room, or choose "
                  "another folder",
                  path.string(), std::strerror(errno)));
}

/// Makes the user's own folder, and waits until no other job copies into it.
Descriptor lock_stage(const fs::path& folder, const std::function<void()>& waiting) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (!error && mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  if (error) {
    throw std::invalid_argument(
        fmt::format("--stage cannot make {}: {}", folder.string(), error.message()));
  }
  struct stat status{};
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
      status.st_uid != geteuid()) {
    throw std::invalid_argument(
        fmt::format("--stage: {} is not a folder of yours. Choose another one", folder.string()));
  }
  Descriptor lock(open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  while (!lock || flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) fail_to_stage(folder / ".lock");
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return lock;
}

struct Original {
  std::int64_t size = -1;  ///< It is negative if there is nothing to copy.
  fs::file_time_type changed{};
  bool compressed = false;
};

/// Removes a copy that is out of date, and what a killed job has left of it.
Original examine_original(const fs::path& path, const fs::path& copy, bool is_archive) {
  Original original;
  try {
    with_retries(path, [&] {
      original = {static_cast<std::int64_t>(fs::file_size(path)), fs::last_write_time(path)};
    });
  } catch (const std::invalid_argument&) {
    original = {};
  }
  std::error_code error;
  const bool same_time = fs::last_write_time(copy, error) == original.changed && !error;
  if (same_time && std::cmp_equal(fs::file_size(copy, error), original.size)) return {};
  original.compressed = is_archive && is_compressed(path);
  if (same_time && original.compressed) return {};
  fs::remove(copy, error);
  fs::remove(fs::path(copy) += ".partial", error);
  return original;
}

/// Calls `copied` with the count of the original's bytes that it has got through.
void write_copy(const fs::path& path, const Original& original, const fs::path& partial,
                const std::function<void(std::int64_t)>& copied) {
  constexpr std::int64_t block = 4 << 20;
  const Descriptor output(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!output) fail_to_stage(partial);
  const auto limit = std::max(least_limit, most_expansion * original.size);
  std::int64_t written = 0;
  const auto write = [&](std::string_view bytes, std::int64_t consumed) {
    written += std::ssize(bytes);
    if (written > limit) {
      throw std::length_error(
          fmt::format("{} unpacks to over {} MiB, which is more than {} times its size. If you "
                      "trust it, unpack it yourself",
                      path.string(), limit >> 20, most_expansion));
    }
    if (!write_all(output.get(), bytes)) fail_to_stage(partial);
    copied(consumed);
  };
  if (original.compressed) {
    decompress(path, write);
    // Nothing else would show that a crash has cut it short.
    if (fdatasync(output.get()) != 0) fail_to_stage(partial);
    return;
  }
  const InputFile input(path);
  for (std::int64_t at = 0; at < original.size; at += block) {
    const auto count = std::min(block, original.size - at);
    write(input.read_at(at, count), at + count);
  }
}

void make_copy(const fs::path& path, const Original& original, const fs::path& copy,
               const std::function<void(std::int64_t)>& copied) {
  const auto partial = fs::path(copy) += ".partial";
  std::error_code error;
  fs::create_directories(copy.parent_path(), error);
  const std::shared_ptr<void> clean_up(nullptr, [&](void*) { fs::remove(partial, error); });
  try {
    with_retries(path, [&] { write_copy(path, original, partial, copied); });
  } catch (const std::length_error& refusal) {
    throw std::invalid_argument(refusal.what());
  } catch (const std::invalid_argument&) {
    return;  // It is a bad file, which the run names when it gets there.
  }
  fs::last_write_time(partial, original.changed);
  fs::rename(partial, copy);
}

void check_room(const fs::path& folder, const std::vector<Original>& originals) {
  constexpr std::int64_t block = 4096;
  std::int64_t needed = 0;
  for (const auto& original : originals) needed += (original.size + block - 1) / block * block;
  const auto free = fs::space(folder).available;
  if (std::cmp_less_equal(needed, free)) return;
  throw std::invalid_argument(fmt::format(
      "--stage needs {} MiB more in {}, and only {} are free. Free some room, or choose "
      "another folder",
      ((needed - 1) >> 20) + 1, folder.parent_path().string(), free >> 20));
}

}  // namespace

Stage::Stage(const std::string& folder, ShowProgress show) : show_(std::move(show)) {
  if (!folder.empty()) {
    folder_ = fs::absolute(folder) / fmt::format("{}{}", stage_prefix, geteuid());
  }
}

fs::path Stage::copy_of(const fs::path& original) const {
  if (!is_used()) return original;
  return folder_ / fs::absolute(original).lexically_normal().relative_path();
}

void Stage::copy_files(World& world, std::size_t count, const Originals& originals) const {
  copy(world, count, originals, /*archives=*/false);
}

void Stage::copy_archives(World& world, const std::vector<std::string>& archives) const {
  copy(world, archives.size(), [&](std::size_t i) { return archives[i]; }, /*archives=*/true);
}

void Stage::copy(World& world, std::size_t count, const Originals& originals, bool archives) const {
  if (!is_used() || count == 0) return;
  const auto& members = world.members();
  const auto first = std::ranges::find(members, members[world.rank()].node, &Member::node);
  const auto go_on = [&] {
    world.progress();
    if (world.stop_signal() == 0) return;
    throw std::runtime_error("stopped on a signal while staging; the same command goes on with it");
  };
  world.together([&] {
    if (first - members.begin() != world.rank()) return;
    const auto lock = lock_stage(folder_, go_on);
    std::vector<Original> found(count);
    for_each_file(count, [&](std::size_t i) {
      found[i] = examine_original(originals(i), copy_of(originals(i)), archives);
      go_on();
    });
    check_room(folder_, found);
    std::int64_t total = 0;
    for (const auto& original : found) total += std::max<std::int64_t>(original.size, 0);

    std::mutex mutex;
    std::int64_t done = 0;
    for_each_file(count, [&](std::size_t i) {
      if (found[i].size < 0) return;
      std::int64_t counted = 0;
      make_copy(originals(i), found[i], copy_of(originals(i)), [&](std::int64_t bytes) {
        go_on();
        const std::lock_guard guard(mutex);
        done += bytes - std::exchange(counted, bytes);
        if (show_ && done < total) show_(done, total);
      });
    });
    if (show_) show_(total, total);
  });
}

}  // namespace yoke::trainer
