#include "trainer/tasks/weight_names.hpp"

#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

namespace yoke::trainer {
namespace {

constexpr auto compiled_prefix = "_orig_mod.";
constexpr auto transformers_stem = "embedder.embedder.";

/// Translates a name of transformers' ResNetModel or ResNetForImageClassification to torchvision's.
std::string from_transformers(std::string name) {
  constexpr std::string_view stages = "encoder.stages.";
  boost::erase_first(name, "resnet.");
  boost::replace_first(name, "classifier.1.", "fc.");
  boost::replace_first(name, "embedder.embedder.convolution", "conv1");
  boost::replace_first(name, "embedder.embedder.normalization", "bn1");
  boost::replace_first(name, "shortcut.convolution", "downsample.0");
  boost::replace_first(name, "shortcut.normalization", "downsample.1");
  // The transformers library counts stages and layers from 0, and torchvision from 1.
  for (int i = 0; i < 4; ++i) {
    boost::replace_first(name, fmt::format("{}{}.layers", stages, i),
                         fmt::format("layer{}", i + 1));
    boost::replace_first(name, fmt::format("layer.{}.convolution", i),
                         fmt::format("conv{}", i + 1));
    boost::replace_first(name, fmt::format("layer.{}.normalization", i),
                         fmt::format("bn{}", i + 1));
  }
  return name;
}

/// Returns the prefix, ending in a dot or empty, under which the most names are of these layers.
std::string wrapper_prefix(const std::map<std::string, std::string>& names,
                           const std::set<std::string>& layers) {
  std::map<std::string, std::size_t> matches{{"", 0}};
  for (const auto& [stored, name] : names) {
    const auto layer = name.substr(0, name.rfind('.'));
    for (std::size_t start = 0;; ++start) {
      if (layers.contains(layer.substr(start))) ++matches[layer.substr(0, start)];
      start = layer.find('.', start);
      if (start == std::string::npos) break;
    }
  }
  const auto count_of = &decltype(matches)::value_type::second;
  const auto best = std::ranges::max_element(matches, {}, count_of);
  // With fewer matches than half of the layers, the names agree only by chance.
  if (2 * best->second <= layers.size()) return {};
  const auto rival = std::ranges::find(std::next(best), matches.end(), best->second, count_of);
  if (rival != matches.end() && !best->first.empty()) {
    throw std::invalid_argument(fmt::format(
        "it holds the model twice, under the prefixes '{}' and '{}'; save only one of them",
        best->first, rival->first));
  }
  return best->first;
}

}  // namespace

Renaming match_names(const std::vector<std::string>& stored,
                     const std::vector<std::string>& wanted) {
  const auto any_has = [&](const char* part) {
    return std::ranges::any_of(
        stored, [&](const std::string& name) { return name.find(part) != std::string::npos; });
  };
  Renaming renaming;
  auto& [names, notes] = renaming;
  const std::set<std::string> known(wanted.begin(), wanted.end());
  if (std::ranges::all_of(stored, [&](const std::string& name) { return known.contains(name); })) {
    for (const auto& name : stored) names[name] = name;
    return renaming;
  }
  // torch.compile may have wrapped the whole model or any part of it.
  for (const auto& name : stored) names[name] = boost::erase_all_copy(name, compiled_prefix);
  if (any_has(compiled_prefix))
    notes.push_back(fmt::format("without the prefix '{}'", compiled_prefix));
  if (any_has(transformers_stem)) {
    for (auto& [old_name, name] : names) name = from_transformers(name);
    notes.emplace_back("from the names of the transformers library");
  }

  std::set<std::string> layers;
  for (const auto& name : wanted) layers.insert(name.substr(0, name.rfind('.')));
  const auto prefix = wrapper_prefix(names, layers);
  if (prefix.empty()) return renaming;
  notes.push_back(fmt::format("without the prefix '{}'", prefix));
  const auto is_outside = [&](const auto& item) { return !item.second.starts_with(prefix); };
  if (const auto first = std::ranges::find_if(names, is_outside); first != names.end()) {
    notes.push_back(fmt::format("leaving out what lies outside it, such as {}", first->first));
  }
  std::erase_if(names, is_outside);
  for (auto& [old_name, name] : names) name.erase(0, prefix.size());
  return renaming;
}

}  // namespace yoke::trainer
