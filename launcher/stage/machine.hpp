#pragma once

#include "slurm/gpus.hpp"
#include "topology/node.hpp"

namespace yoke::launcher {

struct Machine {
  topology::Node node;
  slurm::Inventory inventory;
  std::string trouble{};  ///< why discovery gave nothing; the node then has only this process's CPUs
  std::string note{};     ///< about a topology file of the site's that was passed over
};

/// Takes a bounded time. Throws std::invalid_argument if the user's YOKE_TOPOLOGY cannot be used.
Machine inspect_machine(const Environment& environment);

}  // namespace yoke::launcher
