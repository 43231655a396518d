#pragma once

// The checks of one node. None changes anything, or opens a GPU.

#include <filesystem>
#include <string>
#include <vector>

#include "topology/driver.hpp"
#include "topology/node.hpp"
#include "topology/process.hpp"

namespace yoke::tools {

enum class Status { ok, not_checked, warning, failed };

struct Finding {
  Status status = Status::ok;
  std::string detail;  ///< what was seen; for a fault, its cause
  std::string cure{};
};

struct Interface {
  std::string name;
  bool loopback = false;
};

/// What the checks look at.
struct Patient {
  Environment environment;
  std::filesystem::path root = "/";  ///< of proc/, sys/ and dev/
  topology::Node node{};
  std::vector<topology::DriverGpu> gpus{};  ///< as the driver lists them
  std::vector<Interface> interfaces{};      ///< that are up and have an address
  std::string slurm_config{};               ///< as scontrol shows it; empty if that does not answer
};

Finding check_plugin(const Patient& patient);
Finding check_pmix(const Patient& patient);
Finding check_gres(const Patient& patient);
Finding check_isolation(const Patient& patient);

/// As CUDA and NCCL number them.
struct Versions {
  int driver_cuda = 0, runtime = 0, nccl = 0;
};

Finding judge_versions(const std::string& driver, const Versions& versions);
Finding check_versions(const Patient& patient);
Finding check_interface(const Patient& patient);
Finding check_locked_memory(const Patient& patient);
Finding check_shared_memory(const Patient& patient);
Finding check_acs(const Patient& patient);
Finding check_link_width(const Patient& patient);

}  // namespace yoke::tools
