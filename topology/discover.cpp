// This file turns hwloc's tree into a Node. It recognises devices by PCI class and vendor, which
// every hwloc build reports.

#include <fmt/format.h>
#include <hwloc.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>

#include "base/text.hpp"
#include "topology/node.hpp"

namespace yoke::topology {
namespace {

using Tree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

enum Vendor { amd = 0x1002, nvidia = 0x10de, cray = 0x17db };
enum PciClass { network = 0x02, display = 0x03, accelerator = 0x12 };
enum PciSubclass {
  infiniband = 0x0207,
  omni_path = 0x0208,
  vga = 0x0300,
  serial_infiniband = 0x0c06
};

/// Reads an XML file. It explains the faults for which hwloc would fail without a reason.
std::string read_xml(const std::string& file) {
  constexpr std::uintmax_t max_bytes = 64 << 20;
  std::error_code error;
  const auto bytes = std::filesystem::file_size(file, error);
  if (!error && bytes > max_bytes) error = std::make_error_code(std::errc::file_too_large);
  const auto xml = error ? std::nullopt : read_file(file);
  if (!xml) {
    const std::string reason = error ? error.message() : std::strerror(errno);
    throw std::invalid_argument(fmt::format("cannot read the topology {}: {}", file, reason));
  }
  if (HWLOC_API_VERSION < 0x30000 && xml->find("<topology version=\"3") != std::string::npos) {
    throw std::invalid_argument(
        fmt::format("the topology {} is in hwloc 3's format, which hwloc {} cannot read; export it "
                    "with 'lstopo --export-xml-flags v2'",
                    file, HWLOC_VERSION));
  }
  return *xml;
}

Tree load(const std::string& file) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) throw std::runtime_error("hwloc could not start");
  Tree tree(raw, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // Every task gets the same tree, whatever its cgroup allows.
  hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (file.empty()) {
    // These components open every GPU or visit every CPU. That takes seconds on a large node, and
    // adds nothing that yoke uses.
    for (const char* component : {"cuda", "nvml", "opencl", "rsmi", "levelzero", "gl", "x86"}) {
      hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
    }
    if (hwloc_topology_load(raw) != 0) {
      throw std::runtime_error("hwloc could not discover this machine");
    }
    return tree;
  }
  const auto xml = read_xml(file);
  if (hwloc_topology_set_xmlbuffer(raw, xml.c_str(), static_cast<int>(xml.size()) + 1) != 0 ||
      hwloc_topology_load(raw) != 0) {
    throw std::invalid_argument(fmt::format(
        "the topology {} is damaged or is not hwloc XML; make one with 'lstopo FILE.xml'", file));
  }
  return tree;
}

Indexes indexes_of(hwloc_const_bitmap_t set) {
  Indexes indexes;
  for (int i = hwloc_bitmap_first(set); i >= 0 && i <= max_index; i = hwloc_bitmap_next(set, i)) {
    indexes.push_back(i);
  }
  return indexes;
}

Path path_to(hwloc_obj_t object) {
  Path path;
  for (; object != nullptr; object = object->parent) {
    path.insert(path.begin(), static_cast<int>(object->gp_index));
  }
  return path;
}

/// Returns a core's NUMA node, which is the first memory above it in the tree. GPU memory and
/// memory expanders come later or are attached elsewhere.
int numa_of(hwloc_obj_t core) {
  hwloc_obj_t object = core;
  while (object != nullptr && object->memory_first_child == nullptr) object = object->parent;
  while (object != nullptr && object->type != HWLOC_OBJ_NUMANODE) {
    object = object->memory_first_child;
  }
  return object == nullptr ? 0 : static_cast<int>(object->os_index);
}

template <class Test>
bool has_os_device(hwloc_obj_t pci, Test test) {
  for (hwloc_obj_t child = pci->io_first_child; child != nullptr; child = child->next_sibling) {
    if (child->type == HWLOC_OBJ_OS_DEVICE && test(child)) return true;
  }
  return false;
}

/// Tells a GPU from a management controller's display, which has at most a "card" device.
bool computes(hwloc_obj_t os_device) {
  const std::string_view name = os_device->name == nullptr ? "" : os_device->name;
  return os_device->attr->osdev.type == HWLOC_OBJ_OSDEV_COPROC || name.starts_with("rsmi") ||
         name.starts_with("renderD");
}

bool is_gpu(hwloc_obj_t pci, Vendor vendor) {
  const auto& id = pci->attr->pcidev;
  if (id.vendor_id != vendor || (id.class_id >> 8 != display && id.class_id >> 8 != accelerator)) {
    return false;
  }
  return vendor == nvidia || id.class_id != vga || has_os_device(pci, computes);
}

/// Returns whether this is an RDMA device that has an active port or describes no ports.
bool is_live_rdma(hwloc_obj_t os_device) {
  if (os_device->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS) return false;
  for (int port = 1;; ++port) {
    const char* state =
        hwloc_obj_get_info_by_name(os_device, fmt::format("Port{}State", port).c_str());
    if (state == nullptr) return port == 1;
    if (std::string_view(state) == "4") return true;
  }
}

bool is_fabric_nic(hwloc_obj_t pci) {
  const auto& id = pci->attr->pcidev;
  if (id.class_id == infiniband || id.class_id == omni_path || id.class_id == serial_infiniband) {
    return true;
  }
  // Slingshot is Ethernet-class and has no RDMA device. RoCE and EFA have one.
  return id.class_id >> 8 == network && (id.vendor_id == cray || has_os_device(pci, is_live_rdma));
}

Device describe(hwloc_topology_t tree, hwloc_obj_t pci) {
  const auto& id = pci->attr->pcidev;
  Device device;
  device.pci = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", id.domain, id.bus, id.dev, id.func);
  device.locality = path_to(hwloc_get_non_io_ancestor_obj(tree, pci));
  device.path = path_to(pci->parent);
  for (hwloc_obj_t child = pci->io_first_child; child != nullptr; child = child->next_sibling) {
    if (const char* uuid = hwloc_obj_get_info_by_name(child, "NVIDIAUUID")) device.uuid = uuid;
  }
  return device;
}

template <class Test>
std::vector<Device> devices(hwloc_topology_t tree, Test test) {
  std::vector<Device> found;
  for (hwloc_obj_t pci = nullptr; (pci = hwloc_get_next_pcidev(tree, pci)) != nullptr;) {
    if (test(pci)) found.push_back(describe(tree, pci));
  }
  std::sort(found.begin(), found.end(),
            [](const Device& a, const Device& b) { return a.pci < b.pci; });
  return found;
}

}  // namespace

Node discover(const std::string& xml_file) {
  const Tree owner = load(xml_file);
  hwloc_topology_t tree = owner.get();
  Node node;
  node.allowed_cpus = indexes_of(hwloc_topology_get_allowed_cpuset(tree));
  // Some virtual machines report processing units and no cores.
  const auto type =
      hwloc_get_nbobjs_by_type(tree, HWLOC_OBJ_CORE) > 0 ? HWLOC_OBJ_CORE : HWLOC_OBJ_PU;
  for (hwloc_obj_t core = nullptr;
       (core = hwloc_get_next_obj_by_type(tree, type, core)) != nullptr;) {
    node.cores.push_back({indexes_of(core->cpuset), numa_of(core), path_to(core)});
  }
  // Only one vendor's GPUs count, so that integrated graphics is ignored beside NVIDIA cards.
  for (const Vendor vendor : {nvidia, amd}) {
    if (node.gpus.empty()) {
      node.gpus = devices(tree, [&](hwloc_obj_t pci) { return is_gpu(pci, vendor); });
      node.amd = vendor == amd && !node.gpus.empty();
    }
  }
  node.nics = devices(tree, is_fabric_nic);
  return node;
}

Node discover_in_time(const std::string& xml_file) {
  constexpr std::chrono::seconds limit(15);
  std::packaged_task<Node()> task([xml_file] { return discover(xml_file); });
  auto node = task.get_future();
  // The thread must not take the signals that its process waits for.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(std::move(task));
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (node.wait_for(limit) != std::future_status::ready) {
    thread.detach();
    throw std::runtime_error(
        fmt::format("hwloc did not discover this machine in {} s", limit.count()));
  }
  thread.join();
  return node.get();
}

}  // namespace yoke::topology
