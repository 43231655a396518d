#include "trainer/data/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>

#include "base/text.hpp"
#include "trainer/data/names.hpp"

namespace yoke::trainer {
namespace {

std::optional<double> value_of_label(const std::string& label) {
  double value = 0;
  const char* end = label.data() + label.size();
  const auto read = std::from_chars(label.data(), end, value);
  if (read.ec != std::errc() || read.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

bool are_numbers(const std::vector<std::string>& labels) {
  return std::ranges::all_of(labels, [](auto& label) { return value_of_label(label).has_value(); });
}

/// Labels that differ only in case or in how a number is written are usually slips.
void warn_of_twins(Listing& listing) {
  std::map<std::string, std::string> seen;
  std::vector<std::string> twins;
  for (const auto& name : listing.classes) {
    const auto value = value_of_label(name);
    const auto [first, is_new] =
        seen.emplace(value ? fmt::to_string(*value) : lower_case(name), name);
    if (!is_new) twins.push_back(fmt::format("'{}' and '{}'", first->second, name));
  }
  if (twins.empty()) return;
  listing.warnings.push_back("these labels are read as different classes: " + some_of(twins, 5));
}

std::size_t start_of_path(const Listing& listing, std::int64_t sample) {
  std::size_t at = 0;
  for (; sample > 0; --sample) at = listing.paths.find('\0', at) + 1;
  return at;
}

}  // namespace

void add_labelled(Listing& listing, std::vector<LabelledFile> files) {
  std::map<std::string, std::int32_t> numbers;
  for (auto& file : files) numbers[file.label = as_text(file.label)];
  for (const auto& [name, number] : numbers) listing.classes.push_back(name);
  listing.numbered = are_numbers(listing.classes);
  if (listing.numbered) std::ranges::stable_sort(listing.classes, {}, value_of_label);
  warn_of_twins(listing);
  std::int32_t next = 0;
  for (const auto& name : listing.classes) numbers[name] = next++;

  std::vector<std::vector<const LabelledFile*>> by_class(numbers.size());
  for (const auto& file : files) by_class[numbers[file.label]].push_back(&file);
  for (std::int32_t label = 0; label < next; ++label) {
    std::ranges::stable_sort(by_class[label], {}, &LabelledFile::path);
    for (const auto* file : by_class[label]) {
      listing.add(file->path, label);
      listing.extents.push_back(file->extent);
    }
  }
  listing.train = std::ssize(files);
}

std::vector<std::int32_t> match_classes(const std::vector<std::string>& names, bool numbered,
                                        const std::vector<std::string>& known,
                                        const std::string& what,
                                        std::vector<std::string>& warnings) {
  std::map<std::string_view, std::int32_t> by_name;
  for (const auto& name : known) by_name.emplace(name, by_name.size());
  std::vector<std::int32_t> numbers;
  for (const auto& name : names) numbers.push_back(by_name.contains(name) ? by_name[name] : -1);
  if (!numbered || std::ranges::any_of(known, [](auto& name) { return are_numbers({name}); })) {
    return numbers;
  }
  // ImageNet's own list counts from 1, in an order that is not that of its folders.
  if (names.front() != "0" || to_count(names.back()).value_or(INT_MAX) >= std::ssize(known)) {
    throw std::invalid_argument(fmt::format(
        "{} has the labels {} to {}, and the classes have names such as '{}'. Write the labels as "
        "those names, or as indexes from 0 to {}",
        what, names.front(), names.back(), known.front(), known.size() - 1));
  }
  warnings.push_back(fmt::format("the labels in {} are read as indexes of the classes: 0 is '{}'",
                                 as_text(what), known.front()));
  std::ranges::transform(names, numbers.begin(),
                         [](auto& name) { return to_count(name).value_or(-1); });
  return numbers;
}

void set_validation(Listing& listing, const Listing& other, const std::string& name_of_other) {
  listing.paths.resize(start_of_path(listing, listing.train));
  listing.labels.resize(listing.train);
  listing.extents.resize(listing.train);
  const auto numbers = match_classes(other.classes, other.numbered, listing.classes, name_of_other,
                                     listing.warnings);
  const auto first = other.train < std::ssize(other.labels) ? other.train : 0;
  listing.paths.append(other.paths, start_of_path(other, first));
  for (auto sample = first; sample < std::ssize(other.labels); ++sample) {
    const auto label = other.labels[sample];
    if (numbers[label] < 0) {
      throw std::invalid_argument(
          fmt::format("{} has the class '{}', and the training set has no images of it",
                      name_of_other, other.classes[label]));
    }
    listing.labels.push_back(numbers[label]);
    listing.extents.push_back(other.extents.empty() ? Extent{} : other.extents[sample]);
    listing.extents.back().origin += listing.origins.size();
  }
  listing.origins.insert(listing.origins.end(), other.origins.begin(), other.origins.end());
  listing.warnings.insert(listing.warnings.end(), other.warnings.begin(), other.warnings.end());
  listing.damaged.insert(other.damaged.begin(), other.damaged.end());
  listing.lost += other.lost;
  listing.validation_folder = as_text(name_of_other);
  if (first > 0) {
    listing.validation_folder = other.validation_folder + " of " + listing.validation_folder;
  }
}

}  // namespace yoke::trainer
