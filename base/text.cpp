#include "base/text.hpp"

#include <fcntl.h>

#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <iterator>
#include <sstream>

#include "base/process.hpp"

namespace yoke {

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  if (text.empty()) return pieces;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    pieces.emplace_back(text.substr(0, end));
  }
  return pieces;
}

std::vector<std::string> words(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (const auto& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

std::string trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const auto first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(space) - first + 1));
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

std::optional<int> to_count(std::string_view text) {
  int value = 0;
  const auto result = std::from_chars(text.begin(), text.end(), value);
  if (result.ec != std::errc() || result.ptr != text.end() || text.front() == '-') {
    return std::nullopt;
  }
  return value;
}

std::string counted(std::size_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : "s");
}

std::string duration_text(double seconds) {
  constexpr std::int64_t minute = 60, hour = 60 * minute, day = 24 * hour;
  const auto time = static_cast<std::int64_t>(std::ceil(std::clamp(seconds, 0.0, 1e15)));
  if (time < minute) return fmt::format("{}s", time);
  if (time < hour) return fmt::format("{}m{:02}s", time / minute, time % minute);
  if (time < day) return fmt::format("{}h{:02}m", time / hour, time % hour / minute);
  return fmt::format("{}d{:02}h", time / day, time % day / hour);
}

std::optional<std::string> read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 1 << 14> chunk;
  while (const auto got = read(file.get(), chunk.data(), chunk.size())) {
    if (got < 0 && errno != EINTR) return std::nullopt;
    if (got > 0) content.append(chunk.data(), got);
  }
  return content;
}

}  // namespace yoke
