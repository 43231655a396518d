#include "slurm/lists.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

using Names = std::vector<std::string>;
constexpr std::size_t longest_name = 255;

[[noreturn]] void refuse_list(std::string_view list, std::string_view kind) {
  throw std::invalid_argument(
      fmt::format("'{}' is not a {} of at most {} nodes", list, kind, max_nodes));
}

/// Splits at the commas that are outside brackets.
Names split_items(std::string_view list) {
  if (list.empty()) return {};
  Names found(1);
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

/// Expands "009-011,7" to 009, 010, 011, 7. Returns an empty list if it is malformed or too long.
Names expand_ranges(std::string_view ranges) {
  Names found;
  for (const auto& range : split(ranges, ',')) {
    const auto low = range.substr(0, range.find('-'));
    const auto first = to_count(low);
    const auto last = low == range ? first : to_count(range.substr(low.size() + 1));
    if (!first || !last || *first > *last || low.size() > 10 ||
        found.size() + (*last - *first) >= max_nodes) {
      return {};
    }
    for (long n = *first; n <= *last; ++n) found.push_back(fmt::format("{:0{}}", n, low.size()));
  }
  return found;
}

Names expand_item(std::string_view item, std::string_view list) {
  Names names{""};
  while (!item.empty()) {
    Names tails;
    if (item.front() == '[') {
      const auto end = item.find(']');
      if (end == std::string_view::npos) refuse_list(list, "host list");
      tails = expand_ranges(item.substr(1, end - 1));
      item.remove_prefix(end + 1);
    } else {
      const auto end = std::min(item.find_first_of("[]"), item.size());
      if (end == 0) refuse_list(list, "host list");
      tails.emplace_back(item.substr(0, end));
      item.remove_prefix(end);
    }
    if (tails.empty() || names.size() * tails.size() > max_nodes ||
        names.back().size() + tails.back().size() > longest_name) {
      refuse_list(list, "host list");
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
  if (count && fields.size() == 1) return {"", *count};
  return {fields.front(), count.value_or(1)};
}

}  // namespace

Names expand_hosts(std::string_view list) {
  Names hosts;
  for (const auto& item : split_items(list)) {
    if (item.empty()) continue;
    const auto names = expand_item(item, list);
    hosts.insert(hosts.end(), names.begin(), names.end());
    if (hosts.size() > max_nodes) refuse_list(list, "host list");
  }
  return hosts;
}

std::vector<int> expand_counts(std::string_view list) {
  std::vector<int> counts;
  for (const auto& item : split(list, ',')) {
    const auto open = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const auto count = to_count(item.substr(0, open));
    std::optional<int> times = 1;
    if (open != std::string::npos) times = to_count(item.substr(open + 2, item.size() - open - 3));
    if (!count || !times || counts.size() + *times > max_nodes) refuse_list(list, "list of counts");
    counts.insert(counts.end(), *times, *count);
  }
  return counts;
}

std::vector<GpuCount> gpus_in_gres(std::string_view list) {
  std::vector<GpuCount> gpus;
  for (auto item : split_items(list)) {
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
  for (const auto& item : split_items(list)) gpus.push_back(typed_count(item));
  return gpus;
}

int total(const std::vector<GpuCount>& gpus) {
  constexpr long most = 1 << 24;
  long sum = 0;
  for (const auto& gpu : gpus) sum += gpu.count;
  return static_cast<int>(std::min(sum, most));
}

}  // namespace yoke::slurm
