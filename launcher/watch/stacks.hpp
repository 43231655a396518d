#pragma once

#include <string>

#include "launcher/watch/messages.hpp"

namespace yoke::watch {

/// Returns the indexes of the frames that tell a user most: the last three in the user's own files,
/// and the innermost frame.
std::vector<std::size_t> telling_frames(const Stack& stack);

/// Returns text such as "train.py:88 load_shard".
std::string describe(const Frame& frame);

/// Returns the telling frames, as in "train.py:88 load_shard, then data.py:41 __getitem__".
std::string describe(const Stack& stack);

/// Returns every frame of every thread, a line each, in the words of a Python traceback.
std::string full_text(const Snapshot& snapshot);

/// Reads what Python's faulthandler has written for all threads.
Snapshot parse_dump(const std::string& dump, std::uint64_t main_thread);

}  // namespace yoke::watch
