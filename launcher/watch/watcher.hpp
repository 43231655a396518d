#pragma once

#include "launcher/watch/place.hpp"

namespace yoke::watch {

/// Watches this node until the watch has ended. It throws nothing.
void run_watcher(const Place& place);

}  // namespace yoke::watch
