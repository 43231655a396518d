#pragma once

#include <string>
#include <vector>

#include "topology/indexes.hpp"

namespace yoke::topology {

/// Locates an object in the machine by the ids of the objects above it, from the root down. The
/// longer the common prefix of two paths, the nearer the two objects are.
using Path = std::vector<int>;

struct Core {
  Indexes cpus;
  int numa = 0;
  Path path;
};

/// Describes a compute GPU or a fabric NIC.
struct Device {
  std::string pci;  ///< The address has the form "0000:06:00.0".
  std::string uuid;
  Path locality;  ///< The cores below this object are local to the device.
  Path path;      ///< This continues `locality` through the PCI bridges.
};

struct Node {
  std::vector<Core> cores;   ///< Cores that are near each other are adjacent here.
  std::vector<Device> gpus;  ///< They are in PCI order.
  std::vector<Device> nics;  ///< They are in PCI order.
  Indexes allowed_cpus;
  bool amd = false;  ///< The GPUs are AMD's, and not NVIDIA's.
};

/// Describes this machine, or the one in an hwloc XML file if `xml_file` is not empty.
/// Throws std::invalid_argument for a file that cannot be used.
Node discover(const std::string& xml_file);

/// Calls discover() with a time limit, because a faulty device can hang hwloc. After 15 s it throws
/// std::runtime_error and leaves a thread behind.
Node discover_in_time(const std::string& xml_file);

}  // namespace yoke::topology
