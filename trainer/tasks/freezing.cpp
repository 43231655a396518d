#include "trainer/tasks/freezing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "trainer/data/names.hpp"

namespace yoke::trainer {
namespace {

/// A prefix ends where a part of the name does, so layer1 is not the beginning of layer10.
bool has_prefix(const std::string& name, const std::string& prefix) {
  return name == prefix || name.starts_with(prefix.ends_with('.') ? prefix : prefix + '.');
}

std::set<std::string> backbone_of(const Network& network) {
  if (network.heads.front().tensors.empty()) {
    throw std::invalid_argument(
        "--freeze backbone: this model's last layer is not known. Name the modules to freeze");
  }
  std::set<std::string> names;
  for (const auto& [name, tensor] : network.parameters.tensors()) names.insert(name);
  for (const auto& head : network.heads) {
    for (const auto& name : head.tensors) names.erase(name);
  }
  return names;
}

std::set<std::string> names_with_prefix(const Network& network, const std::string& prefix) {
  std::set<std::string> names;
  std::set<std::string> modules;
  for (const auto& [name, tensor] : network.parameters.tensors()) {
    if (has_prefix(name, prefix)) names.insert(name);
    modules.insert(name.substr(0, name.find('.')));
  }
  if (!names.empty()) return names;
  // A model may have a module of this name, which then counts first.
  if (prefix == "backbone") return backbone_of(network);
  throw std::invalid_argument(fmt::format(
      "--freeze: no parameter's name begins with '{}'. It takes backbone, or names such as {}",
      prefix, some_of({modules.begin(), modules.end()}, 12)));
}

}  // namespace

void freeze(Network& network, const std::string& flag) {
  std::set<std::string> names;
  for (const auto& prefix : split(flag, ',')) names.merge(names_with_prefix(network, trim(prefix)));
  network.parameters.freeze(names);
  if (!network.parameters.in_order().empty()) return;
  throw std::invalid_argument(fmt::format("--freeze {} leaves no parameter to train", flag));
}

}  // namespace yoke::trainer
