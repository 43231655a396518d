#pragma once

#include <filesystem>

namespace yoke::trainer {

/// Throws std::invalid_argument, with a way to convert it, if the file has a well-known format for
/// data sets that the trainer does not read. It may be a member of an archive.
void refuse_foreign_format(const std::filesystem::path& file);

}  // namespace yoke::trainer
