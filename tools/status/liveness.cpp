#include "tools/status/liveness.hpp"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "tools/run_record.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;

/// Returns text that changes while a writer lives, or "" if there is none. Each call opens the file
/// anew, which makes NFS ask the server.
std::string pulse_of(const fs::path& folder) {
  if (const auto lock = read_file(folder / ".lock")) return *lock;
  try {
    if (read_summary(folder).status != "running") return {};
  } catch (const std::invalid_argument&) {
    return {};
  }
  return std::to_string(read_file(folder / "timing.jsonl").value_or("").size());
}

Liveness liveness_without_pulse(const fs::path& folder) {
  const Descriptor file(open((folder / ".lock").c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return Liveness::unknown;
  struct flock whole{};
  whole.l_type = F_RDLCK;
  const bool is_locked = fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
  return is_locked ? Liveness::frozen : Liveness::killed;
}

}  // namespace

std::vector<Liveness> watch_writers(const std::vector<fs::path>& folders) {
  using namespace std::chrono_literals;
  std::vector<std::string> first;
  std::ranges::transform(folders, std::back_inserter(first), pulse_of);
  std::vector found(folders.size(), Liveness::unknown);
  const auto end = std::chrono::steady_clock::now() + 4s;
  for (bool is_last = false; !is_last; std::this_thread::sleep_for(100ms)) {
    is_last = std::chrono::steady_clock::now() > end;
    for (std::size_t i = 0; i < folders.size(); ++i) {
      if (found[i] != Liveness::unknown) continue;
      const auto pulse = pulse_of(folders[i]);
      if (pulse.empty()) {
        found[i] = Liveness::no_writer;
      } else if (pulse != first[i]) {
        found[i] = Liveness::alive;
      } else if (is_last) {
        found[i] = liveness_without_pulse(folders[i]);
      }
    }
    if (std::ranges::count(found, Liveness::unknown) == 0) break;
  }
  return found;
}

}  // namespace yoke::tools
