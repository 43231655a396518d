#pragma once

// Which GPUs a process was given. An index means one thing to Slurm, another to CUDA and a third in /dev, so each is
// resolved to a PCI address or UUID at once.

#include <string>
#include <vector>

#include "topology/driver.hpp"
#include "topology/node.hpp"
#include "topology/process.hpp"

namespace yoke::slurm {

/// The step-wide value of SLURM_STEP_GPUS, which the plugin can see and a task cannot.
inline constexpr auto step_gpus_variable = "SLURM_YOKE_STEP_GPUS";

/// A GPU or a MIG slice.
struct Gpu {
  std::string id;    ///< the same in every task of the node
  std::string name;  ///< its entry in this task's CUDA_VISIBLE_DEVICES
  std::string pci;   ///< empty if unknown
  std::string uuid;  ///< empty if unknown

  [[nodiscard]] bool is_slice() const { return name.starts_with("MIG-"); }
  [[nodiscard]] const std::string& label() const { return pci.empty() ? name : pci; }
};

/// All the GPUs of a node in PCI order: the driver's, or the topology's where there is no driver.
struct Inventory {
  std::vector<topology::DriverGpu> gpus;
  bool from_driver = false;
};

/// A topology that came `from_file` is believed even if the driver knows other GPUs.
Inventory inventory(const topology::Node& node, bool from_file, std::vector<topology::DriverGpu> driver);

struct Grant {
  std::vector<Gpu> gpus;  ///< that this process sees, in CUDA's order
  int in_step = 0;        ///< how many the step has on this node
  bool narrowed = false;  ///< Slurm's GPU binding hides some of those from this task
  bool isolated = false;  ///< and a device cgroup makes them unreachable
  bool shared = false;    ///< shards or MPS, where tasks are meant to share
};

/// Throws std::invalid_argument if CUDA_VISIBLE_DEVICES names a GPU that is not there.
/// In a job whose GPU variables Slurm has unset, the grant is empty and narrowed.
Grant read_grant(const Environment& environment, const Inventory& inventory);

/// Whether a process with no step would have any GPU. It does not ask hwloc.
bool sees_a_gpu(const Environment& environment);

/// All `count` GPUs of the step on this node, given the node-wide `indexes` of a superset of them (which may be empty).
/// Empty if that cannot be told.
std::vector<Gpu> step_gpus(int count, const topology::Indexes& indexes, const Inventory& inventory);

}  // namespace yoke::slurm
