#include "trainer/data/bad_file_limit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "trainer/data/names.hpp"

namespace yoke::trainer {
namespace {

constexpr std::int64_t most_bad_percent = 5;
constexpr auto training_split = "training";
constexpr auto validation_split = "validation";

}  // namespace

bool is_over_limit(std::int64_t bad, std::int64_t files) {
  constexpr std::int64_t always_allowed = 3;
  return (bad > always_allowed && 100 * bad > most_bad_percent * files) || 2 * bad > files;
}

void BadFileLimit::count(std::int64_t sample, Counts& counts) const {
  if (std::ranges::binary_search(data_.removed, sample)) return;
  ++counts[{}];
  if (data_.classes.empty()) {
    const auto folder = std::filesystem::path(data_.files->path(sample)).parent_path() / "";
    if (!folder.empty()) ++counts[{as_text(folder.string()), ""}];
    return;
  }
  const auto* split =
      std::ranges::binary_search(data_.eval, sample) ? validation_split : training_split;
  ++counts[{"", split}];
  ++counts[{data_.classes[data_.labels[sample]], split}];
}

std::string BadFileLimit::excess(const BadSamples& bad) {
  if (bad.empty()) return {};
  if (sizes_.empty()) {
    for (const auto sample : data_.train) count(sample, sizes_);
    for (const auto sample : data_.eval) count(sample, sizes_);
    sizes_[{}] += data_.lost;
  }
  Counts counts{{{}, data_.lost}};
  for (const auto& [sample, why] : bad) count(sample, counts);
  for (const auto& [group, lost] : counts) {
    const auto& [name, split] = group;
    // Many classes have a single validation sample, and one bad file must not stop a large run.
    if (lost == 1 && !name.empty() && split != training_split) continue;
    if (!is_over_limit(lost, sizes_.at(group))) continue;
    auto files = fmt::format("{} files", split.empty() ? "image" : split);
    if (!name.empty()) files += split.empty() ? " in " + name : " of the class '" + name + "'";
    return fmt::format("{} of {} {} cannot be read, which is more than {}%", lost, sizes_.at(group),
                       files, most_bad_percent);
  }
  return {};
}

}  // namespace yoke::trainer
