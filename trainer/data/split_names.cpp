#include "trainer/data/split_names.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

#include "base/text.hpp"

namespace yoke::trainer {
namespace {

/// These are in the order of their precedence, and the first three are for training.
constexpr auto split_words = std::to_array<std::string_view>(
    {"train", "training", "trainval", "val", "valid", "validation", "validate", "dev",
     "development", "eval", "evaluation", "holdout", "test", "testing"});
constexpr int training_words = 3;
constexpr auto filler_words = std::to_array<std::string_view>(
    {"set", "data", "dataset", "images", "image", "imgs", "img", "split", "dir", "folder"});

/// Splits at punctuation, between letters and digits, and before the capitals of CamelCase.
std::vector<std::string> words_of_name(const std::string& name) {
  std::string spaced;
  unsigned char last = ' ';
  for (const unsigned char next : name) {
    const bool new_word = (std::islower(last) != 0 && std::isupper(next) != 0) ||
                          (std::isdigit(last) == 0) != (std::isdigit(next) == 0);
    if (new_word) spaced += ' ';
    spaced += std::ispunct(next) != 0 ? ' ' : static_cast<char>(next);
    last = next;
  }
  return words(lower_case(spaced));
}

bool is_filler_word(std::string_view word) {
  return word.empty() || std::ranges::find(filler_words, word) != filler_words.end();
}

/// A filler may follow without a gap, as in "trainset".
std::optional<int> precedence_of_word(std::string_view word) {
  const auto found = std::ranges::find_if(split_words, [&](std::string_view split) {
    return word.starts_with(split) && is_filler_word(word.substr(split.size()));
  });
  if (found == split_words.end()) return std::nullopt;
  return static_cast<int>(found - split_words.begin());
}

}  // namespace

bool SplitName::is_test() const { return split_words.at(precedence).starts_with("test"); }

std::optional<SplitName> parse_split_name(const std::string& name) {
  std::optional<int> best;
  std::string rest;
  for (const auto& word : words_of_name(name)) {
    if (const auto precedence = precedence_of_word(word)) {
      best = std::min(best.value_or(*precedence), *precedence);
    } else if (!is_filler_word(word)) {
      rest += word;
    }
  }
  if (!best) return std::nullopt;
  return SplitName{*best < training_words, *best, rest};
}

}  // namespace yoke::trainer
