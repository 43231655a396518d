#pragma once

#include <string>

#include "trainer/graph/layer_graph.hpp"
#include "trainer/models/recipe.hpp"

namespace yoke::trainer {

struct Model {
  Recipe recipe;
  void (*build)(LayerGraph& graph, std::int64_t classes);
};

/// Makes a model known by name. To add one, define this in a new file, and list the file in
/// CMakeLists.txt.
struct Registration {
  Registration(const char* name, Model model) noexcept;
};

/// Throws std::invalid_argument, with the names that there are.
const Model& find_model(const std::string& name);

}  // namespace yoke::trainer
