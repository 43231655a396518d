#pragma once

// These functions check one node. None of them changes anything or opens a GPU.

#include <filesystem>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "topology/driver.hpp"
#include "topology/node.hpp"

namespace yoke::tools {

enum class Status { ok, not_checked, warning, failed };

struct Finding {
  Status status = Status::ok;
  std::string detail;  ///< This says what the check saw. For a fault, it gives the cause.
  std::string cure{};
};

struct Interface {
  std::string name;
  bool loopback = false;
};

/// Holds the facts about a node that the checks examine.
struct NodeState {
  Environment environment;
  std::filesystem::path root = "/";  ///< The checks read proc/, sys/ and dev/ below this folder.
  topology::Node node{};
  std::vector<topology::DriverGpu> gpus{};  ///< The driver lists these GPUs.
  std::vector<Interface> interfaces{};      ///< These interfaces are up and have an address.
  /// This is the output of `scontrol show config`. It is empty if scontrol does not answer.
  std::string slurm_config{};
};

Finding check_plugin(const NodeState& state);
Finding check_pmix(const NodeState& state);
Finding check_gres(const NodeState& state);
Finding check_isolation(const NodeState& state);

/// Judges whether those who can read yoke's `own` library can also read PyTorch's.
Finding judge_pytorch(const std::filesystem::path& own, const std::filesystem::path& torch);
Finding check_pytorch(const NodeState& state);

/// Holds versions in CUDA's and NCCL's integer encodings.
struct Versions {
  int driver_cuda = 0, runtime = 0, nccl = 0;
};

Finding judge_versions(const std::string& driver, const Versions& versions);
Finding check_versions(const NodeState& state);
Finding check_interface(const NodeState& state);
Finding check_locked_memory(const NodeState& state);
Finding check_shared_memory(const NodeState& state);
Finding check_acs(const NodeState& state);
Finding check_link_width(const NodeState& state);

}  // namespace yoke::tools
