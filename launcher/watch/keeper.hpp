#pragma once

#include "launcher/watch/place.hpp"

namespace yoke::watch {

/// Stays the parent of a rank's process until that has ended, and then exits in its place.
/// `watcher` is this process's other child, or 0. All signals must be blocked.
[[noreturn]] void keep(const Place& place, pid_t rank, pid_t watcher);

/// Ends this process as a child with this wait status has ended.
[[noreturn]] void exit_like(int wait_status);

}  // namespace yoke::watch
