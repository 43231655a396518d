#pragma once

#include "slurm/gpus.hpp"
#include "topology/node.hpp"

namespace yoke::launcher {

struct Machine {
  topology::Node node;
  slurm::Inventory inventory;
  /// This says why discovery failed, if it did. `node` then holds only this process's CPUs.
  std::string discovery_error{};
  /// This says why the site's topology file was ignored, if it was.
  std::string site_file_warning{};
};

/// Discovers the topology and the GPUs, within a time limit. Throws std::invalid_argument if the
/// user's YOKE_TOPOLOGY cannot be used.
Machine inspect_machine(const Environment& environment);

}  // namespace yoke::launcher
