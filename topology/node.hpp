#pragma once

#include <string>
#include <vector>

#include "topology/indexes.hpp"

namespace yoke::topology {

/// Where something hangs in the machine: the ids of the objects above it, from the root down. The longer the start
/// that two paths share, the nearer the two things are.
using Path = std::vector<int>;

struct Core {
  Indexes cpus;
  int numa = 0;
  Path path;
};

/// A compute GPU or a fabric NIC.
struct Device {
  std::string pci;  ///< as in "0000:06:00.0"
  std::string uuid;
  Path locality;  ///< the cores below this are local to the device
  Path path;      ///< the locality, continued through the PCI bridges
};

struct Node {
  std::vector<Core> cores;   ///< neighbours are adjacent
  std::vector<Device> gpus;  ///< in PCI order
  std::vector<Device> nics;  ///< in PCI order
  Indexes allowed_cpus;
};

/// Describes this machine, or the one in an hwloc XML file if `xml_file` is not empty.
/// Throws std::invalid_argument for a file that cannot be used.
Node discover(const std::string& xml_file);

/// The same, but throws std::runtime_error after 15 s, and leaves a thread behind. A sick device can hang hwloc.
Node discover_in_time(const std::string& xml_file);

}  // namespace yoke::topology
