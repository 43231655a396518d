#include "slurm/lists.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "topology/text.hpp"

namespace yoke::slurm {
namespace {

using Names = std::vector<std::string>;
constexpr std::size_t longest_name = 255;

[[noreturn]] void refuse(std::string_view list, std::string_view kind) {
  throw std::invalid_argument(fmt::format("'{}' is not a {} of at most {} nodes", list, kind, max_nodes));
}

/// Splits at the commas that are outside brackets.
Names items(std::string_view list) {
  Names found(list.empty() ? 0 : 1);
  int depth = 0;
  for (const char letter : list) {
    if (letter == '[' || letter == '(') ++depth;
    if (letter == ']' || letter == ')') --depth;
    if (letter == ',' && depth == 0) {
      found.emplace_back();
    } else {
      found.back() += letter;
    }
  }
  return found;
}

/// "009-011,7" as 009, 010, 011, 7. Empty if it is malformed or too long.
Names numbers(std::string_view ranges) {
  Names found;
  for (const auto& range : split(ranges, ',')) {
    const auto low = range.substr(0, range.find('-'));
    const auto first = to_count(low);
    const auto last = low == range ? first : to_count(range.substr(low.size() + 1));
    if (!first || !last || *first > *last || low.size() > 10 || found.size() + (*last - *first) >= max_nodes) return {};
    for (long n = *first; n <= *last; ++n) found.push_back(fmt::format("{:0{}}", n, low.size()));
  }
  return found;
}

Names expand_item(std::string_view item, std::string_view list) {
  Names names{""};
  while (!item.empty()) {
    const auto end = item.front() == '[' ? item.find(']') : item.find_first_of("[]");
    if (end == 0 || (item.front() == '[' && end == std::string_view::npos)) refuse(list, "host list");
    const Names tails =
        item.front() == '[' ? numbers(item.substr(1, end - 1)) : Names{std::string(item.substr(0, end))};
    item.remove_prefix(item.front() == '[' ? end + 1 : std::min(end, item.size()));
    if (tails.empty() || names.size() * tails.size() > max_nodes ||
        names.back().size() + tails.back().size() > longest_name) {
      refuse(list, "host list");
    }
    Names longer;
    for (const auto& name : names) {
      for (const auto& tail : tails) longer.push_back(name + tail);
    }
    names = std::move(longer);
  }
  return names;
}

/// Reads "TYPE:N", "TYPE", "N" or "".
GpuCount typed_count(std::string text) {
  std::replace(text.begin(), text.end(), '=', ':');
  const auto fields = split(text, ':');
  if (fields.empty()) return {"", 1};
  const auto count = to_count(fields.back());
  return {count && fields.size() == 1 ? "" : fields.front(), count.value_or(1)};
}

}  // namespace

Names expand_hosts(std::string_view list) {
  Names hosts;
  for (const auto& item : items(list)) {
    if (item.empty()) continue;
    const auto names = expand_item(item, list);
    hosts.insert(hosts.end(), names.begin(), names.end());
    if (hosts.size() > max_nodes) refuse(list, "host list");
  }
  return hosts;
}

std::vector<int> expand_counts(std::string_view list) {
  std::vector<int> counts;
  for (const auto& item : split(list, ',')) {
    const auto open = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const auto count = to_count(item.substr(0, open));
    const auto times = open == std::string::npos ? 1 : to_count(item.substr(open + 2, item.size() - open - 3));
    if (!count || !times || counts.size() + *times > max_nodes) refuse(list, "list of counts");
    counts.insert(counts.end(), *times, *count);
  }
  return counts;
}

std::vector<GpuCount> gpus_in_gres(std::string_view list) {
  std::vector<GpuCount> gpus;
  for (auto item : items(list)) {
    item.resize(std::min(item.size(), item.find('(')));
    if (item.starts_with("gres/") || item.starts_with("gres:")) item.erase(0, 5);
    if (item == "gpu" || item.starts_with("gpu:") || item.starts_with("gpu=")) {
      gpus.push_back(typed_count(item.erase(0, 4)));
    }
  }
  return gpus;
}

std::vector<GpuCount> gpus_in_option(std::string_view list) {
  std::vector<GpuCount> gpus;
  for (const auto& item : items(list)) gpus.push_back(typed_count(item));
  return gpus;
}

int total(const std::vector<GpuCount>& gpus) {
  constexpr long most = 1 << 24;
  long sum = 0;
  for (const auto& gpu : gpus) sum += gpu.count;
  return static_cast<int>(std::min(sum, most));
}

}  // namespace yoke::slurm
