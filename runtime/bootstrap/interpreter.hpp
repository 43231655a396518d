#pragma once

// An interpreter enters the world here. Its exceptions and its exit are its own, so unlike
// join_world(), this neither ends the process for an error nor sets a terminate handler.

#include <memory>
#include <string>

#include "yoke/world.hpp"

namespace yoke::bootstrap {

struct Interpreter {
  bool interactive = false;  ///< Its command cannot be started again for each GPU.
  int visible_gpus = 0;
  std::string watch_socket;  ///< The watch's hook has taken this out of the environment.
};

/// Joins the job's other ranks. A task of a job step that is not yet a rank is replaced by ranks,
/// as in join_world(). Any other process becomes a world of one, on the first GPU if it has one.
///
/// Throws Stopped or a std::exception. Supervision starts off.
std::unique_ptr<World> join_from_interpreter(WorldOptions options, const Interpreter& interpreter);

/// Names this rank for an exception that nothing has caught, and ends the job step. If that
/// `may_be_an_echo` of another rank's failure, the other is given time to be named first.
[[noreturn]] void fail_rank(World& world, const std::string& what, bool may_be_an_echo);

}  // namespace yoke::bootstrap
