#include "launcher/last_line.hpp"

#include "base/text.hpp"

namespace yoke::launcher {
namespace {

constexpr std::string_view ending = "; the job step ends with status ";

}  // namespace

std::string last_line(const std::string& finding, int status) {
  return finding + std::string(ending) + std::to_string(status);
}

std::string take_last_line(std::string& text) {
  const auto mark = text.find(ending);
  if (mark == text.npos) return "";
  const auto start = text.rfind('\n', mark) + 1;
  const auto end = text.find('\n', mark);
  if (end == text.npos || text.find("yoke: ", start) > mark) return "";
  auto line = text.substr(start, end + 1 - start);
  text.erase(start, line.size());
  return line;
}

std::optional<int> status_in(const std::string& last_lines) {
  const auto mark = last_lines.rfind(ending);
  if (mark == last_lines.npos) return std::nullopt;
  return to_count(trim(last_lines.substr(mark + ending.size())));
}

}  // namespace yoke::launcher
