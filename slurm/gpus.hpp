#pragma once

// These functions find out which GPUs a process was given. Slurm, CUDA and /dev each number GPUs
// differently, so every index is resolved to a PCI address or UUID at once.

#include <string>
#include <vector>

#include "base/process.hpp"
#include "topology/driver.hpp"
#include "topology/node.hpp"

namespace yoke::slurm {

/// Holds SLURM_STEP_GPUS for the whole job step, which the plugin can see and a task cannot.
inline constexpr auto step_gpus_variable = "SLURM_YOKE_STEP_GPUS";

/// Describes a GPU or a MIG slice.
struct Gpu {
  std::string id;    ///< It is the same in every task of the node.
  std::string name;  ///< This is the GPU's entry in this task's CUDA_VISIBLE_DEVICES.
  std::string pci;   ///< It is empty if it is unknown.
  std::string uuid;  ///< It is empty if it is unknown.

  [[nodiscard]] bool is_slice() const { return name.starts_with("MIG-"); }
  [[nodiscard]] const std::string& label() const { return pci.empty() ? name : pci; }
};

/// Lists a node's GPUs in PCI order. They come from the topology if there is no driver.
struct Inventory {
  std::vector<topology::DriverGpu> gpus;
  bool from_driver = false;
  bool amd = false;
};

/// Prefers the driver's list, unless the topology came `from_file` and lacks one of those GPUs.
Inventory inventory(const topology::Node& node, bool from_file,
                    std::vector<topology::DriverGpu> driver);

/// Describes the GPUs that Slurm, or the user, has given to this process.
struct Grant {
  std::vector<Gpu> gpus;  ///< This process sees these GPUs, in CUDA's order.
  int in_step = 0;        ///< The job step has this many GPUs on this node.
  bool narrowed = false;  ///< Slurm's GPU binding hides some of the job step's GPUs.
  bool isolated = false;  ///< A device cgroup also makes the hidden GPUs unreachable.
  bool shared = false;    ///< The tasks are meant to share GPUs, through shards or MPS.
};

/// Throws std::invalid_argument if CUDA_VISIBLE_DEVICES names a GPU that is not there.
/// In a job whose GPU variables Slurm has unset, the grant is empty and narrowed.
Grant read_grant(const Environment& environment, const Inventory& inventory);

/// Returns whether a process outside a job step would have any GPU. It does not ask hwloc.
bool sees_a_gpu(const Environment& environment);

/// Returns all `count` GPUs of the job step on this node, or none if they cannot be determined.
/// `indexes` are the node-wide indexes of a superset of them, and may be empty.
std::vector<Gpu> step_gpus(int count, const topology::Indexes& indexes, const Inventory& inventory);

}  // namespace yoke::slurm
