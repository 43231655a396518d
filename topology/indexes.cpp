#include "topology/indexes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "base/text.hpp"

namespace yoke::topology {

Indexes parse_indexes(std::string_view list) {
  std::vector<std::pair<int, int>> ranges;
  for (const auto& range : split(list, ',')) {
    const auto dash = range.find('-');
    const auto first = to_count(trim(range.substr(0, dash)));
    const auto last = dash == std::string::npos ? first : to_count(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last > max_index) {
      throw std::invalid_argument(
          fmt::format("'{}' is not a list such as 0-3,8 of numbers up to {}", list, max_index));
    }
    ranges.emplace_back(*first, *last);
  }
  std::sort(ranges.begin(), ranges.end());
  Indexes indexes;
  for (const auto& [first, last] : ranges) {
    const int start = indexes.empty() ? first : std::max(first, indexes.back() + 1);
    for (int i = start; i <= last; ++i) indexes.push_back(i);
  }
  return indexes;
}

Indexes parse_mask(std::string_view mask) {
  constexpr std::string_view hex = "0123456789abcdef";
  auto digits = lower_case(std::string(mask));
  if (digits.starts_with("0x")) digits.erase(0, 2);
  if (digits.empty() || digits.size() > (max_index + 1) / 4 ||
      digits.find_first_not_of(hex) != std::string::npos) {
    throw std::invalid_argument(fmt::format("'{}' is not a hexadecimal mask", mask));
  }
  Indexes indexes;
  for (std::size_t bit = 0; bit < 4 * digits.size(); ++bit) {
    if ((hex.find(digits[digits.size() - 1 - bit / 4]) >> bit % 4 & 1) != 0) {
      indexes.push_back(static_cast<int>(bit));
    }
  }
  return indexes;
}

std::string format_indexes(const Indexes& indexes) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < indexes.size(); first = ++last) {
    while (last + 1 < indexes.size() && indexes[last + 1] == indexes[last] + 1) ++last;
    auto range = std::to_string(indexes[first]);
    if (last != first) range += '-' + std::to_string(indexes[last]);
    ranges.push_back(range);
  }
  return join(ranges, ",");
}

Indexes united(const Indexes& a, const Indexes& b) {
  Indexes result;
  std::set_union(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(result));
  return result;
}

Indexes common(const Indexes& a, const Indexes& b) {
  Indexes result;
  std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(result));
  return result;
}

}  // namespace yoke::topology
