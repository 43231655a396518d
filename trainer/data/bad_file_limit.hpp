#pragma once

#include <map>
#include <string>

#include "trainer/data/dataset.hpp"

namespace yoke::trainer {

/// The samples whose files cannot be used, each with the reason.
using BadSamples = std::map<std::int64_t, std::string>;

/// Returns whether so many of some files are bad that the data itself must be at fault: more than
/// half, or more than 5% and more than three.
bool is_over_limit(std::int64_t bad, std::int64_t files);

/// Holds the files of a data set to that limit: all together, each split, and each class of a
/// split. Unlabelled images have their folders for classes. Removed samples do not count, and the
/// lost ones of damaged shards count among all together.
class BadFileLimit {
 public:
  explicit BadFileLimit(const Dataset& data) : data_(data) {}

  /// Describes the widest group that is over the limit, or returns "".
  std::string excess(const BadSamples& bad);

 private:
  /// A group is a split and a class, or a folder. The wider ones, with empty names, sort first.
  struct Group {
    std::string name, split;
    auto operator<=>(const Group&) const = default;
  };
  using Counts = std::map<Group, std::int64_t>;

  void count(std::int64_t sample, Counts& counts) const;

  const Dataset& data_;
  Counts sizes_;  ///< These are counted when the first bad file is met.
};

}  // namespace yoke::trainer
