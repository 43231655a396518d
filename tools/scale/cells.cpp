#include "tools/scale/cells.hpp"

#include <algorithm>
#include <charconv>
#include <regex>

#include "base/text.hpp"

namespace yoke::tools {
namespace {

std::string without_unit(std::string text, std::initializer_list<std::string_view> units) {
  text = lower_case(std::move(text));
  for (const auto unit : units) {
    if (text.ends_with(unit)) return trim(text.substr(0, text.size() - unit.size()));
  }
  return text;
}

}  // namespace

std::string without_thousands_marks(const std::string& text) {
  static const std::regex grouped(R"(([1-9]\d{0,2}([,. '])\d{3}((?:\2\d{3}){0,2}))(?!\d|\2\d))");
  std::smatch match;
  if (!std::regex_search(text, match, grouped, std::regex_constants::match_continuous)) return text;
  const char mark = *match[2].first;
  const std::string rest = match.suffix();
  const bool has_fraction = rest.starts_with(mark == ',' ? '.' : ',');
  if ((mark == ',' || mark == '.') && match[3].length() == 0 && !has_fraction) return text;
  std::string digits = match[1];
  std::erase(digits, mark);
  return digits + rest;
}

std::optional<double> decimal(std::string text) {
  text = without_thousands_marks(text);
  std::ranges::replace(text, ',', '.');
  if (text.starts_with('+') || text.starts_with('\'')) text.erase(0, 1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool valid = error == std::errc() && end == text.data() + text.size() && value >= 0;
  if (!valid) return std::nullopt;
  return value;
}

std::optional<double> hours_in(std::string text) {
  text = without_unit(std::move(text), {"hours", "hour", "hrs", "h"});
  if (text.find(':') == std::string::npos) return decimal(text);
  double hours = 0;
  if (const auto dash = text.find('-'); dash != std::string::npos) {
    const auto days = decimal(text.substr(0, dash));
    if (!days) return std::nullopt;
    hours = 24 * *days;
    text.erase(0, dash + 1);
  }
  double unit = 1;
  for (const auto& part : split(text, ':')) {
    const auto count = decimal(part);
    if (!count) return std::nullopt;
    hours += *count * unit;
    unit /= 60;
  }
  return hours;
}

std::optional<double> throughput_in(std::string text) {
  return decimal(without_unit(std::move(text), {"img/s", "images/s", "samples/s"}));
}

bool may_mark_thousands(const std::string& text, char mark) {
  const auto at = text.find(mark);
  if (at > 3 || text.starts_with('0')) return false;
  const auto end = std::min(text.find_first_not_of("0123456789", at + 1), text.size());
  // Seconds with a fraction, as in 1:5.250, and exponents, as in 1.250e3, have one reading.
  return end == at + 4 && text.find(':') == std::string::npos &&
         (end == text.size() || !decimal(text));
}

}  // namespace yoke::tools
