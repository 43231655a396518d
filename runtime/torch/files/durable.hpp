#pragma once

#include "yoke/torch/run_folder.hpp"

namespace yoke::files {

/// Throws for errno, as in "cannot write PATH: No space left on device".
[[noreturn]] void fail(std::string_view doing, const std::filesystem::path& path);

/// Returns once the bytes are on the disk.
void write_durably(const std::filesystem::path& path, std::string_view bytes, const Progress& progress);

/// Flushes a file, or a folder's entries.
void make_durable(const std::filesystem::path& path);

/// CRC-32, as eight hexadecimal digits.
std::string checksum(std::string_view bytes);

}  // namespace yoke::files
