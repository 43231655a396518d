#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "runtime/comm/gpu_backend.hpp"
#include "tools/doctor/checks.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;
using enum Status;

/// Returns the device's folder in sysfs, or an empty path if the kernel does not list it.
fs::path pci_folder(const NodeState& state, const topology::Device& device) {
  std::error_code error;
  return fs::canonical(state.root / "sys/bus/pci/devices" / device.pci, error);
}

/// Returns whether a bridge with this configuration space sends peer-to-peer traffic to the CPU.
bool redirects(const std::string& config) {
  constexpr std::uint32_t access_control = 0x000d, request_or_completion_redirect = 0x000c;
  const auto word = [&](std::size_t at) {
    std::uint32_t value = 0;
    if (at + sizeof value <= config.size()) std::memcpy(&value, &config[at], sizeof value);
    return value;
  };
  // The extended capabilities are a linked list.
  for (std::size_t at = 0x100, left = 1024; at != 0 && left > 0;
       at = word(at) >> 20 & 0xffc, --left) {
    if ((word(at) & 0xffff) == access_control) {
      return (word(at + 4) >> 16 & request_or_completion_redirect) != 0;
    }
  }
  return false;
}

/// Returns the interfaces that NCCL selects for a list such as "ib,eth", "=eth0" or "^docker".
std::vector<Interface> matching(std::vector<Interface> interfaces, std::string list) {
  const bool excludes = list.starts_with('^');
  if (excludes) list.erase(0, 1);
  const bool exact = list.starts_with('=');
  if (exact) list.erase(0, 1);
  const auto names = split(list, ',');
  std::erase_if(interfaces, [&](const Interface& interface) {
    const bool listed = std::ranges::any_of(names, [&](const std::string& name) {
      return exact ? interface.name == name : interface.name.starts_with(name);
    });
    return listed == excludes;
  });
  return interfaces;
}

std::string cuda_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace

Finding judge_versions(const std::string& driver, const Versions& versions) {
  const auto all =
      fmt::format("driver {} for CUDA {}, CUDA {}, NCCL {}.{}.{}", driver,
                  cuda_text(versions.driver_cuda), cuda_text(versions.runtime),
                  versions.nccl / 10000, versions.nccl / 100 % 100, versions.nccl % 100);
  if (versions.driver_cuda == 0) {
    return {
        failed,
        fmt::format("driver {} is loaded, and its libcuda.so.1 is not found or does not match it",
                    driver),
        "install the driver's libraries; after an upgrade, reboot"};
  }
  if (versions.driver_cuda / 1000 >= versions.runtime / 1000) return {ok, all};
  return {failed, all + ": the driver is too old",
          fmt::format("upgrade it, or build against a PyTorch for CUDA {}",
                      versions.driver_cuda / 1000)};
}

Finding check_versions(const NodeState& state) {
  if (state.gpus.empty()) return {not_checked, "no NVIDIA driver lists a GPU"};
  const auto text = words(read_file(state.root / "proc/driver/nvidia/version").value_or(""));
  const auto driver = std::ranges::find_if(
      text, [](auto& word) { return word.find('.') != word.npos && std::isdigit(word[0]); });
  try {
    const auto [driver_cuda, runtime, nccl] = comm::load_gpu_backend().versions();
    return judge_versions(driver == text.end() ? "?" : *driver, {driver_cuda, runtime, nccl});
  } catch (const std::runtime_error& error) {
    return {not_checked, error.what()};
  }
}

Finding check_interface(const NodeState& state) {
  const auto wanted = value_of(state.environment, "NCCL_SOCKET_IFNAME");
  std::vector<Interface> chosen;
  // Without the variable, NCCL tries these lists in turn.
  Words lists{"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
  if (!wanted.empty()) lists = {wanted};
  for (const auto& list : lists) {
    if (chosen.empty()) chosen = matching(state.interfaces, list);
  }
  Words others;
  for (const auto& interface : matching(state.interfaces, "^docker,lo,virbr")) {
    others.push_back(interface.name);
  }
  std::string cure = "bring up a network interface";
  if (!others.empty()) cure = "unset NCCL_SOCKET_IFNAME, or name one of " + join(others, ", ");
  const auto why = wanted.empty() ? "" : fmt::format(", for NCCL_SOCKET_IFNAME={}", wanted);
  if (chosen.empty()) return {failed, "NCCL finds no interface" + why, cure};
  const auto& first = chosen.front();
  const auto detail = fmt::format("NCCL takes {}{}", first.name, why);
  const bool private_to_node =
      first.loopback || first.name.starts_with("docker") || first.name.starts_with("virbr");
  // Naming a private interface is deliberate, as for single-node jobs. Getting one by excluding
  // another is probably a mistake.
  if (!private_to_node || (!wanted.empty() && !wanted.starts_with('^'))) return {ok, detail};
  const bool several =
      to_count(value_of(state.environment, "SLURM_STEP_NUM_NODES")).value_or(1) > 1;
  return {several ? failed : warning, detail + ", which other nodes cannot reach", cure};
}

Finding check_locked_memory(const NodeState& state) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {ok, "unlimited"};
  const auto detail = fmt::format("ulimit -l is {}", limit.rlim_cur / 1024);
  std::error_code none;
  if (fs::is_empty(state.root / "sys/class/infiniband", none) || none) {
    return {ok, detail + ", and there is no RDMA device to need more"};
  }
  return {failed, detail + ", so RDMA may fail to register its buffers",
          "set LimitMEMLOCK=infinity for slurmd, and PropagateResourceLimitsExcept=MEMLOCK in "
          "slurm.conf"};
}

Finding check_shared_memory(const NodeState& state) {
  constexpr std::uint64_t enough = 1024;
  struct statvfs space{};
  if (statvfs((state.root / "dev/shm").c_str(), &space) != 0) {
    return {failed, fmt::format("/dev/shm cannot be used: {}", std::strerror(errno)),
            "mount a tmpfs there"};
  }
  const std::uint64_t megabytes = space.f_bavail * space.f_frsize >> 20;
  const auto detail = fmt::format("/dev/shm has {} MiB free", megabytes);
  if (megabytes >= enough) return {ok, fmt::format("/dev/shm has over {} MiB free", enough)};
  return {megabytes < 32 ? failed : warning, detail + ", and NCCL and data loaders can need more",
          "remove what old jobs left there, or enlarge it; for a container, --shm-size=1g"};
}

Finding check_acs(const NodeState& state) {
  const auto& node = state.node;
  if (node.gpus.empty() || node.gpus.size() + node.nics.size() < 2) {
    return {not_checked, "no GPU has a peer on this node"};
  }
  Words bridges;
  for (const auto& gpu : node.gpus) {
    const auto folder = pci_folder(state, gpu);
    if (folder.empty()) return {not_checked, fmt::format("sysfs does not list GPU {}", gpu.pci)};
    // A root port sends everything to the CPU anyway.
    for (auto above = folder.parent_path(); fs::exists(above.parent_path() / "config");
         above = above.parent_path()) {
      const auto config = read_file(above / "config").value_or("");
      if (config.size() < 256) {
        return {not_checked, "a bridge's settings cannot be read; that takes root"};
      }
      const std::string bridge = above.filename();
      if (redirects(config) && std::ranges::count(bridges, bridge) == 0) bridges.push_back(bridge);
    }
  }
  if (bridges.empty()) return {ok, "no switch above a GPU redirects peer-to-peer traffic"};
  return {warning,
          fmt::format("it is on in {}, so peer-to-peer traffic detours through the CPU, or hangs",
                      join(bridges, ", ")),
          fmt::format("turn it off in the firmware, or with: setpci -s {} ECAP_ACS+6.w=0",
                      bridges.front())};
}

Finding check_link_width(const NodeState& state) {
  if (state.node.gpus.empty()) return {not_checked, "there is no GPU"};
  auto devices = state.node.gpus;
  devices.insert(devices.end(), state.node.nics.begin(), state.node.nics.end());
  std::size_t known = 0;
  for (const auto& device : devices) {
    const auto lanes = [&](const char* file) {
      const auto count =
          to_count(trim(read_file(pci_folder(state, device) / file).value_or(""))).value_or(0);
      return count <= 32 ? count : 0;  // A virtual machine may report a meaningless width.
    };
    const int now = lanes("current_link_width");
    const int most = lanes("max_link_width");
    if (now > 0 && most > 0) ++known;
    if (now > 0 && now < most) {
      return {warning, fmt::format("{} runs on {} of its {} lanes", device.pci, now, most),
              "reseat the card and its riser, or move it to a wider slot"};
    }
  }
  if (known < state.node.gpus.size()) return {not_checked, "sysfs does not give it for every GPU"};
  return {ok, fmt::format("{} at full width", counted(known, "device"))};
}

}  // namespace yoke::tools
