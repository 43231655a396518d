#pragma once

#include <string>

#include "yoke/world.hpp"

namespace yoke {

/// Is thrown when the job step is to end. If that is for an error, some rank has printed it.
struct Stopped {
  int status = 1;
  std::string cause{};  ///< It may be empty.
};

/// Collective. Does what World::stop() does. The first `cause` that any rank gives goes into the
/// exception on all, for a program that can handle errors.
[[noreturn]] void stop_for(World& world, int status, const std::string& cause);

}  // namespace yoke
