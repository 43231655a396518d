#pragma once

#include <string>
#include <vector>

#include "topology/node.hpp"

namespace yoke::topology {

struct Placement {
  std::string gpu;  ///< The PCI address is empty if it is unknown or the rank has no GPU.
  Indexes cpus;
  Indexes spare_cpus;  ///< Data loader threads may run on these.
  Indexes numa;
  std::vector<std::string> nics;
  std::size_t cores = 0;  ///< `cpus` covers this many cores.
};

struct Plan {
  std::vector<Placement> ranks;
  std::vector<std::string> warnings;
  std::size_t cores = 0;  ///< This many cores were available to the ranks.
};

/// Places one rank for each entry of `gpus`, using only `allowed_cpus`. An entry that is not the
/// address of one of the node's GPUs is equally near every core. Throws std::invalid_argument if no
/// core is allowed.
///
/// Ranks get whole cores. They share cores only if there are fewer cores than ranks. A rank's cores
/// are local to its GPU unless the local ones run out. Ranks that compete for cores split them
/// evenly, and the remaining cores go to the nearest ranks as spares.
Plan plan(const Node& node, const std::vector<std::string>& gpus, const Indexes& allowed_cpus);

/// Merges each run of `count` placements into one, for ranks that own so many GPUs.
Plan grouped(Plan plan, std::size_t count);

/// Returns the fabric NICs that share the deepest ancestor with a GPU.
std::vector<std::string> nearest_nics(const Node& node, const Device& gpu);

}  // namespace yoke::topology
