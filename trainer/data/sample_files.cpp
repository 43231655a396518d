#include "trainer/data/sample_files.hpp"

#include <sys/resource.h>
#include <zlib.h>

#include <algorithm>
#include <utility>

namespace yoke::trainer {
namespace {

constexpr std::int64_t max_image_file_bytes = 512 << 20;

void check_file_size(std::int64_t size) {
  if (size > max_image_file_bytes) throw std::runtime_error("it is larger than 512 MiB");
}

/// Raises the limit on open files for so many archives, and returns how many may stay open.
std::size_t make_room_for_archives(std::size_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (2 * count > limit.rlim_cur) {
    limit.rlim_cur = std::min<rlim_t>(2 * count, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return std::min<rlim_t>(count, limit.rlim_cur / 2);
}

/// `packed` may go on past the end of its stream.
std::string inflated(std::string packed, std::uint32_t size) {
  std::string bytes(size + 1, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_in = packed.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  const int status = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  if (stream.total_out > size) throw std::runtime_error("it unpacks past its stated size");
  if (status != Z_STREAM_END || stream.total_out < size) {
    throw std::runtime_error("its bytes in the archive are damaged");
  }
  bytes.pop_back();
  return bytes;
}

}  // namespace

SampleFiles::SampleFiles(Listing& listing, Stage stage)
    : paths_(std::move(listing.paths)),
      origins_(std::move(listing.origins)),
      extents_(std::move(listing.extents)),
      stage_(std::move(stage)),
      open_(make_room_for_archives(origins_.size())) {
  starts_.reserve(listing.labels.size());
  for (std::size_t at = 0; at < paths_.size(); at = paths_.find('\0', at) + 1) {
    starts_.push_back(at);
  }
}

Extent SampleFiles::extent_of(std::int64_t sample) const {
  return extents_.empty() ? Extent{} : extents_[sample];
}

std::string SampleFiles::path(std::int64_t sample) const {
  return std::filesystem::path(origins_[extent_of(sample).origin].prefix) /
         &paths_[starts_[sample]];
}

bool SampleFiles::has_archives() const {
  return std::ranges::any_of(origins_,
                             [](const Origin& origin) { return !origin.archive.empty(); });
}

void SampleFiles::stage_files(World& world) const {
  std::vector<std::int64_t> files;
  for (std::int64_t sample = 0; stage_.is_used() && sample < count(); ++sample) {
    if (extent_of(sample).storage == Storage::file) files.push_back(sample);
  }
  stage_.copy_files(world, files.size(), [&](std::size_t i) { return path(files[i]); });
}

std::string SampleFiles::read(std::int64_t sample) const {
  const auto name = path(sample);
  const auto extent = extent_of(sample);
  std::string bytes;
  with_retries(name, [&] {
    try {
      bytes = extent.storage == Storage::file ? read_file(name) : read_member(extent);
    } catch (const std::system_error& error) {
      if (may_pass(error.code())) throw;
      throw std::runtime_error(error.code().message());
    }
  });
  return bytes;
}

/// A file that has no copy is read where it is, which also says why it could not be copied.
std::string SampleFiles::read_file(const std::string& path) const {
  const auto copy = stage_.copy_of(path);
  InputFile file(stage_.is_used() && exists(copy) ? copy.native() : path);
  const auto size = file.size();
  check_file_size(size);
  return file.read(size);
}

std::string SampleFiles::read_member(Extent extent) const {
  if (extent.storage == Storage::broken_link) {
    throw std::runtime_error("it is a link to no image of its archive");
  }
  const std::int64_t size = extent.size;
  check_file_size(size);
  const auto archive = open_archive(extent.origin);
  try {
    // Deflate's worst code has nine bits for a byte.
    if (extent.storage == Storage::deflated) {
      return inflated(archive->read_at(extent.offset, size + size / 8 + 1024), extent.size);
    }
    auto bytes = archive->read_at(extent.offset, size);
    if (std::ssize(bytes) < size) throw std::runtime_error("its archive has been cut short");
    return bytes;
  } catch (const std::system_error&) {
    // A handle that has gone stale would fail every retry.
    const std::lock_guard lock(mutex_);
    if (extent.origin < open_.size()) open_[extent.origin].reset();
    throw;
  }
}

std::shared_ptr<InputFile> SampleFiles::open_archive(std::size_t origin) const {
  const auto open = [&] {
    return std::make_shared<InputFile>(stage_.copy_of(origins_[origin].archive));
  };
  if (origin >= open_.size()) return open();
  const std::lock_guard lock(mutex_);
  if (!open_[origin]) open_[origin] = open();
  return open_[origin];
}

}  // namespace yoke::trainer
