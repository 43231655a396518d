#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

/// Splits text at each separator and keeps empty fields. Empty text has no fields.
std::vector<std::string> split(std::string_view text, char separator);

/// Splits text at white space.
std::vector<std::string> words(std::string_view text);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string trim(std::string_view text);
std::string lower_case(std::string text);

/// Parses a decimal number from 0 to INT_MAX. Returns nothing if the text holds anything else.
std::optional<int> to_count(std::string_view text);

/// Formats a count with its noun, as in "1 core" or "2 cores".
std::string counted(std::size_t count, std::string_view noun);

/// Formats a time as in "45s", "3m20s", "2h05m" or "3d04h".
std::string duration_text(double seconds);

/// Returns a file's contents, or nothing, with errno set, if it cannot be read to its end.
std::optional<std::string> read_file(const std::string& path);

}  // namespace yoke
