#pragma once

#include <filesystem>
#include <vector>

namespace yoke::tools {

enum class Liveness {
  no_writer,  ///< No process has the folder, and the last one left it in order.
  alive,
  frozen,   ///< A process has the folder's lock and does not renew it.
  killed,   ///< The last process vanished without a word.
  unknown,  ///< The folder has no lock, as that of a watched script, and has not changed.
};

/// Finds out whether a process, on any machine, is writing each folder. A writer renews the lock
/// file every second, so this watches those files, all together, for up to four seconds. It
/// compares no clocks, and writes nothing.
std::vector<Liveness> watch_writers(const std::vector<std::filesystem::path>& folders);

}  // namespace yoke::tools
