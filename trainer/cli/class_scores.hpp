#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace yoke::trainer {

/// What a validation has found besides its accuracy. The members' names are stored keys.
struct ClassScores {
  std::int64_t top5 = 0;  ///< So many samples have their class among the five likeliest.
  /// These have a count for each class. They are empty if nothing is known.
  std::vector<std::int64_t> correct{}, total{};
  /// Each is a class, the one that it was taken for, and how often. The most frequent come first.
  std::vector<std::array<std::int64_t, 3>> mistakes{};

  /// Returns the mean accuracy of the classes that have samples, from 0 to 1.
  [[nodiscard]] std::optional<double> mean_accuracy() const;
};

/// Gives the mean over the classes, the worst class and the top-5 accuracy. There must be samples.
std::string describe(const ClassScores& scores, const std::vector<std::string>& classes);

/// Counts samples by their class and by the answer, which is -1 if there was none.
using Confusion = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;

/// It keeps at most a thousand kinds of mistake, which is all of them for up to 32 classes.
ClassScores score_classes(const Confusion& confusion, std::int64_t classes, std::int64_t top5);

}  // namespace yoke::trainer
