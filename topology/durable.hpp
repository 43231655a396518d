#pragma once

// Files that survive a crash. Errors are std::system_error, as in "cannot write PATH: No space left on device".

#include <filesystem>
#include <functional>
#include <string_view>

namespace yoke {

/// Called now and then during a long read or write.
using Progress = std::function<void()>;

/// Returns once the bytes are on the disk.
void write_durably(const std::filesystem::path& path, std::string_view bytes, const Progress& progress);

/// Flushes a file, or a folder's entries.
void make_durable(const std::filesystem::path& path);

/// Replaces a file so that a reader, or a crash, finds either the old one or the new one, whole.
void write_atomically(const std::filesystem::path& path, std::string_view bytes, const Progress& progress = {});

}  // namespace yoke
