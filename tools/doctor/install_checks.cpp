#include <fmt/format.h>

#include "base/text.hpp"
#include "tools/doctor/checks.hpp"

namespace yoke::tools {
namespace {

/// Returns the folder or file on a path that other users cannot pass or read, or "" if they can.
std::string closed_part(const std::filesystem::path& file) {
  using std::filesystem::perms;
  const auto whole = std::filesystem::canonical(file);
  std::filesystem::path path;
  for (const auto& part : whole) {
    path /= part;
    const auto needed = path == whole ? perms::others_read : perms::others_exec;
    if ((std::filesystem::status(path).permissions() & needed) == perms::none) return path;
  }
  return "";
}

}  // namespace

Finding judge_pytorch(const std::filesystem::path& own, const std::filesystem::path& torch) {
  const auto folder = torch.parent_path().parent_path().string();
  const auto closed = closed_part(torch);
  if (closed.empty()) return {Status::ok, "all users can read " + folder};
  if (!closed_part(own).empty()) return {Status::ok, folder + ", which is as private as yoke is"};
  return {Status::warning,
          fmt::format("the trainer needs {}, and {} is closed to other users", folder, closed),
          "open it with chmod o+rX, or build again with YOKE_TORCH set to a shared PyTorch"};
}

Finding check_pytorch(const NodeState& state) {
  std::filesystem::path own;
  try {
    own = installed_file("lib/libyoke_torch.so");
  } catch (const std::runtime_error&) {
    return {Status::not_checked, "the trainer is not installed"};
  }
  const auto answer = capture({"ldd", own}, state.environment, std::chrono::seconds(10));
  for (const auto& line : split(answer ? answer->out : "", '\n')) {
    // A line is "NAME => PATH (ADDRESS)", or "NAME => not found".
    const auto arrow = line.find(" => ");
    if (arrow == std::string::npos || trim(line.substr(0, arrow)) != "libtorch_cpu.so") continue;
    if (line[arrow + 4] == '/') {
      return judge_pytorch(own, line.substr(arrow + 4, line.rfind(" (") - arrow - 4));
    }
    return {Status::failed, "the PyTorch that the trainer was built with is gone, or unreadable",
            "build again with YOKE_TORCH set to a PyTorch that all users and nodes can read"};
  }
  return {Status::not_checked, "ldd does not answer"};
}

}  // namespace yoke::tools
