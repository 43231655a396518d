#include "base/durable.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <system_error>

#include "base/process.hpp"

namespace yoke {
namespace {

[[noreturn]] void fail(std::string_view doing, const std::filesystem::path& path) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(),
                          fmt::format("cannot {} {}", doing, path.string()));
}

}  // namespace

void write_durably(const std::filesystem::path& path, std::string_view bytes,
                   const Progress& progress) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) fail("write", path);
  // Each chunk is flushed, so that a slow disk shows as slow progress and not as a hang.
  constexpr std::size_t chunk = 16 << 20;
  for (std::size_t offset = 0; offset < bytes.size(); offset += chunk) {
    if (!write_all(file.get(), bytes.substr(offset, chunk)) || fdatasync(file.get()) != 0) {
      fail("write", path);
    }
    if (progress) progress();
  }
}

void make_durable(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // Some file systems cannot flush a folder.
  if (!file || (fsync(file.get()) != 0 && errno != EINVAL)) fail("flush", path);
}

void write_atomically(const std::filesystem::path& path, std::string_view bytes,
                      const Progress& progress) {
  const auto folder = std::filesystem::absolute(path).parent_path();
  const auto partial = folder / ('.' + path.filename().string() + ".partial");
  try {
    write_durably(partial, bytes, progress);
  } catch (const std::system_error& error) {
    unlink(partial.c_str());
    throw std::system_error(error.code(), "cannot write " + path.string());
  }
  if (rename(partial.c_str(), path.c_str()) != 0) fail("replace", path);
  make_durable(folder);
}

}  // namespace yoke
