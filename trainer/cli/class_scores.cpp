#include "trainer/cli/class_scores.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace yoke::trainer {

std::optional<double> ClassScores::mean_accuracy() const {
  double sum = 0;
  double classes = 0;
  for (std::size_t i = 0; i < total.size(); ++i) {
    if (total[i] == 0) continue;
    sum += static_cast<double>(correct.at(i)) / static_cast<double>(total[i]);
    ++classes;
  }
  return classes > 0 ? std::optional(sum / classes) : std::nullopt;
}

std::string describe(const ClassScores& scores, const std::vector<std::string>& classes) {
  const auto percent = [](std::int64_t part, std::int64_t whole) {
    return whole > 0 ? 100 * static_cast<double>(part) / static_cast<double>(whole) : INFINITY;
  };
  std::vector<double> accuracies;
  std::ranges::transform(scores.correct, scores.total, std::back_inserter(accuracies), percent);
  const auto worst = std::ranges::min_element(accuracies);
  auto text = fmt::format("mean over classes {:.2f}%; the worst is '{}', at {:.2f}%",
                          100 * scores.mean_accuracy().value_or(0),
                          classes.at(worst - accuracies.begin()), *worst);
  if (classes.size() <= 5) return text;
  return fmt::format("{}; top-5 {:.2f}%", text,
                     percent(scores.top5, std::reduce(scores.total.begin(), scores.total.end())));
}

ClassScores score_classes(const Confusion& confusion, std::int64_t classes, std::int64_t top5) {
  constexpr std::size_t most_mistakes = 1000;
  ClassScores scores{top5, std::vector<std::int64_t>(classes), std::vector<std::int64_t>(classes)};
  for (const auto& [pair, count] : confusion) {
    const auto [label, answer] = pair;
    scores.total.at(label) += count;
    if (answer == label) scores.correct.at(label) += count;
    if (answer != label && answer >= 0) scores.mistakes.push_back({label, answer, count});
  }
  std::ranges::stable_sort(scores.mistakes, std::greater(),
                           [](auto& mistake) { return mistake[2]; });
  scores.mistakes.resize(std::min(scores.mistakes.size(), most_mistakes));
  return scores;
}

}  // namespace yoke::trainer
