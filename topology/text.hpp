#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

/// The pieces between separators, empty ones included. Empty text has none.
std::vector<std::string> split(std::string_view text, char separator);

/// The runs of characters between white space.
std::vector<std::string> words(std::string_view text);

std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string trim(std::string_view text);
std::string lower_case(std::string text);

/// The value of text that is a decimal number from 0 to INT_MAX and nothing else.
std::optional<int> to_count(std::string_view text);

/// "1 core", "2 cores".
std::string counted(std::size_t count, std::string_view noun);

/// A whole file, or nothing if it cannot be opened.
std::optional<std::string> read_file(const std::string& path);

}  // namespace yoke
