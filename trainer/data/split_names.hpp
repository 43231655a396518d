#pragma once

#include <optional>
#include <string>

namespace yoke::trainer {

/// What a folder's name says about a split, as "seg_train" or "ValidationSet" does.
struct SplitName {
  bool for_training = false;
  /// Of several folders to validate on, the lowest is taken: val, then dev, then test.
  int precedence = 0;
  /// These are the name's other words, less those like "set" and "images". A name that has some
  /// may also be that of a class, such as "bullet_train".
  std::string rest{};

  [[nodiscard]] bool is_test() const;
};

/// Returns nothing if no word of the name is that of a split.
std::optional<SplitName> parse_split_name(const std::string& name);

}  // namespace yoke::trainer
