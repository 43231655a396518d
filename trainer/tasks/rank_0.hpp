#pragma once

// Only rank 0's node need have the files that a command names. Both functions are collective.

#include <functional>
#include <string>

#include "yoke/world.hpp"

namespace yoke::trainer {

/// Returns what `question` gives on rank 0.
inline std::string asked_on_rank_0(World& world, const std::function<std::string()>& question) {
  std::string answer;
  world.together([&] {
    if (world.rank() == 0) answer = question();
  });
  return world.broadcast(std::move(answer));
}

inline bool holds_on_rank_0(World& world, const std::function<bool()>& question) {
  return !asked_on_rank_0(world, [&] { return question() ? "yes" : ""; }).empty();
}

}  // namespace yoke::trainer
