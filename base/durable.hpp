#pragma once

// These functions write files that survive a crash. They throw std::system_error, with a message
// such as "cannot write PATH: No space left on device".

#include <filesystem>
#include <functional>
#include <string_view>

namespace yoke {

/// A long read or write calls this periodically, to show that it has not hung.
using Progress = std::function<void()>;

/// Returns once the bytes are on the disk.
void write_durably(const std::filesystem::path& path, std::string_view bytes,
                   const Progress& progress);

/// Flushes a file, or a folder's entries, to the disk.
void make_durable(const std::filesystem::path& path);

/// Replaces a file. A reader finds the whole old file or the whole new one, even after a crash.
void write_atomically(const std::filesystem::path& path, std::string_view bytes,
                      const Progress& progress = {});

}  // namespace yoke
