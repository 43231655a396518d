#include <algorithm>
#include <cstdlib>

#include "base/process.hpp"
#include "base/text.hpp"
#include "yoke/world.hpp"

namespace yoke {
namespace {

/// Returns the number after `key` in a file, or -1 if there is none, as in a limit of "max".
std::int64_t read_number_after(const std::filesystem::path& file, std::string_view key = "") {
  const auto text = read_file(file).value_or("");
  const auto at = text.find(key);
  if (at == std::string::npos) return -1;
  char* end = nullptr;
  const char* start = text.c_str() + at + key.size();
  const auto number = std::strtoll(start, &end, 10);
  return end == start ? -1 : number;
}

}  // namespace

std::int64_t available_memory() {
  auto bytes = read_number_after("/proc/meminfo", "MemAvailable:") * 1024;
  // Slurm may enforce its limit by polling, with no cgroup.
  const auto environment = current_environment();
  const auto number = [&](const char* name) -> std::int64_t {
    return to_count(value_of(environment, name)).value_or(0);
  };
  const auto granted = std::max(number("SLURM_MEM_PER_NODE"),
                                number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"));
  if (granted > 0) bytes = std::min(bytes, granted << 20);

  for (const auto& line : split(read_file("/proc/self/cgroup").value_or(""), '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const bool unified = fields[1].empty();
    for (std::filesystem::path group = fields[2];; group = group.parent_path()) {
      const auto folder =
          std::filesystem::path("/sys/fs/cgroup") / fields[1] / group.relative_path();
      const auto limit =
          read_number_after(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
      const auto used = read_number_after(folder / "memory.stat", unified ? "anon " : "total_rss ");
      if (limit >= 0) bytes = std::min(bytes, limit - std::max<std::int64_t>(used, 0));
      if (!group.has_relative_path()) break;
    }
  }
  return std::max<std::int64_t>(bytes, 0);
}

}  // namespace yoke
