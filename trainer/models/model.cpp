#include "trainer/models/model.hpp"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

namespace yoke::trainer {
namespace {

std::map<std::string, Model>& models() {
  static std::map<std::string, Model> all;
  return all;
}

}  // namespace

Registration::Registration(const char* name, Model model) noexcept {
  models().emplace(name, model);
}

const Model& find_model(const std::string& name) {
  if (models().contains(name)) return models().at(name);
  std::string names;
  for (const auto& [known, model] : models()) names += (names.empty() ? "" : ", ") + known;
  throw std::invalid_argument(fmt::format(
      "--model takes one of {}, or a .pt2 file from yoke.export, not '{}'", names, name));
}

}  // namespace yoke::trainer
