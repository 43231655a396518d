#pragma once

#include <string>
#include <vector>

#include "topology/node.hpp"

namespace yoke::topology {

struct Placement {
  std::string gpu;  ///< PCI address; empty for a rank with no GPU, or one whose address is unknown
  Indexes cpus;
  Indexes spare_cpus;  ///< for loader threads
  Indexes numa;
  std::vector<std::string> nics;
  std::size_t cores = 0;  ///< how many `cpus` covers
};

struct Plan {
  std::vector<Placement> ranks;
  std::vector<std::string> warnings;
  std::size_t cores = 0;  ///< how many there were to hand out
};

/// Places one rank for each entry of `gpus`, using only `allowed_cpus`. An entry that is not the address of one of the
/// node's GPUs is equally near every core. Throws std::invalid_argument if no core is allowed.
///
/// Ranks get whole cores, disjoint unless there are fewer cores than ranks, and local to their GPU unless the local
/// ones run out first. Ranks that compete for cores split them evenly. What is left over goes to the nearest ranks as
/// spares.
Plan plan(const Node& node, const std::vector<std::string>& gpus, const Indexes& allowed_cpus);

/// The fabric NICs that share the deepest ancestor with a GPU.
std::vector<std::string> nearest_nics(const Node& node, const Device& gpu);

}  // namespace yoke::topology
