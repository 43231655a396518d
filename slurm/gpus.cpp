#include "slurm/gpus.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "slurm/step.hpp"

namespace yoke::slurm {
namespace {

using topology::DriverGpu;

Gpu gpu_of(const DriverGpu& device, std::string name) {
  return {device.pci, std::move(name), device.pci, device.uuid};
}

/// Returns the GPUs that can be opened, numbered as under CUDA_DEVICE_ORDER=PCI_BUS_ID.
std::vector<Gpu> reachable_gpus(const Inventory& inventory) {
  std::vector<Gpu> gpus;
  for (const auto& device : inventory.gpus) {
    if (device.accessible) gpus.push_back(gpu_of(device, std::to_string(gpus.size())));
  }
  return gpus;
}

/// Returns the reachable GPUs, with each MIG-partitioned GPU replaced by its slices.
std::vector<Gpu> usable_gpus(const Inventory& inventory) {
  std::vector<Gpu> gpus;
  for (const auto& gpu : reachable_gpus(inventory)) {
    const auto& device =
        *std::find_if(inventory.gpus.begin(), inventory.gpus.end(),
                      [&](const DriverGpu& candidate) { return candidate.pci == gpu.pci; });
    if (device.slices.empty()) gpus.push_back(gpu);
    for (const auto& slice : device.slices) gpus.push_back({slice, slice, device.pci, slice});
  }
  return gpus;
}

[[noreturn]] void refuse_gpu(const std::string& entry, const std::string& why) {
  throw std::invalid_argument(fmt::format("CUDA_VISIBLE_DEVICES names GPU '{}', {}", entry, why));
}

/// Resolves "MIG-uuid", or the "MIG-GPU-uuid/instance/instance" of older drivers.
Gpu by_slice(const std::string& entry, const Inventory& inventory) {
  for (const auto& device : inventory.gpus) {
    const auto begins = [&](const std::string& slice) { return slice.starts_with(entry); };
    if (std::any_of(device.slices.begin(), device.slices.end(), begins) ||
        entry.starts_with("MIG-" + device.uuid + '/')) {
      return {entry, entry, device.pci, entry};
    }
  }
  return {entry, entry, "", entry};
}

Gpu by_uuid(const std::string& entry, const Inventory& inventory) {
  std::vector<Gpu> found;
  for (const auto& device : inventory.gpus) {
    if (lower_case(device.uuid).starts_with(lower_case(entry))) {
      found.push_back(gpu_of(device, entry));
    }
  }
  if (found.size() == 1) return found.front();
  if (!found.empty()) refuse_gpu(entry, "which begins several UUIDs; give more of it");
  const auto known = [](const DriverGpu& device) { return !device.uuid.empty(); };
  if (inventory.from_driver && std::all_of(inventory.gpus.begin(), inventory.gpus.end(), known)) {
    refuse_gpu(entry, "which this node does not have; see nvidia-smi -L");
  }
  return {entry, entry, "", ""};
}

/// `node_wide` is Slurm's index for the same entry, which a device cgroup does not renumber.
Gpu by_index(int index, int node_wide, const Inventory& inventory) {
  const auto gpus = reachable_gpus(inventory);
  const auto name = std::to_string(index);
  if (inventory.from_driver) {
    if (std::cmp_less(index, gpus.size())) return gpus[index];
    refuse_gpu(name, fmt::format("but only {} can be opened here", counted(gpus.size(), "GPU")));
  }
  if (std::cmp_less(node_wide, gpus.size())) return gpu_of(inventory.gpus[node_wide], name);
  return {fmt::format("{:04}", node_wide), name, "", ""};
}

/// Returns whether CUDA stops reading CUDA_VISIBLE_DEVICES at this entry.
bool ends_list(const std::string& entry) {
  return entry.empty() || entry.starts_with('-') || entry == "NoDevFiles" || entry == "none" ||
         entry == "void";
}

std::vector<Gpu> resolve_gpus(const Words& entries, const Words& slurm_indexes,
                              const Inventory& inventory) {
  std::vector<Gpu> gpus;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto entry = trim(entries[i]);
    if (ends_list(entry)) break;
    Gpu gpu;
    if (const auto index = to_count(entry)) {
      int node_wide = *index;
      if (slurm_indexes.size() == entries.size()) {
        node_wide = to_count(slurm_indexes[i]).value_or(*index);
      }
      gpu = by_index(*index, node_wide, inventory);
    } else if (entry.starts_with("MIG-")) {
      gpu = by_slice(entry, inventory);
    } else if (entry.starts_with("GPU-")) {
      gpu = by_uuid(entry, inventory);
    } else {
      refuse_gpu(entry, "which is not an index, a GPU- UUID or a MIG- name");
    }
    if (std::any_of(gpus.begin(), gpus.end(),
                    [&](const Gpu& other) { return other.id == gpu.id; })) {
      refuse_gpu(entry, "twice; to share a GPU, use yrun --yoke-ranks-per-gpu");
    }
    gpus.push_back(gpu);
  }
  return gpus;
}

/// Returns the entries that name the GPUs of a process, or nothing if no variable lists them.
std::optional<Words> listed_gpus(const Environment& environment, const Inventory& inventory) {
  const auto list = [&](const char* name) -> std::optional<Words> {
    if (!environment.contains(name)) return std::nullopt;
    return split(environment.at(name), ',');
  };
  auto cuda = list("CUDA_VISIBLE_DEVICES");
  if (!inventory.amd) return cuda;
  // HIP's list, or else CUDA's, picks from ROCR's. But Slurm may set CUDA's as a copy of ROCR's.
  const auto rocr = list("ROCR_VISIBLE_DEVICES");
  auto hip = list("HIP_VISIBLE_DEVICES");
  if (!hip && cuda != rocr) hip = cuda;
  if (!rocr || !hip) return rocr ? rocr : hip;
  Words picked;
  for (const auto& entry : *hip) {
    if (ends_list(trim(entry))) break;
    const auto index = to_count(trim(entry));
    if (!index || std::cmp_greater_equal(*index, rocr->size())) {
      throw std::invalid_argument(fmt::format(
          "HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES names GPU '{}', but counts from 0 among the "
          "{} of ROCR_VISIBLE_DEVICES; unset it",
          entry, counted(rocr->size(), "GPU")));
    }
    picked.push_back((*rocr)[*index]);
  }
  return picked;
}

}  // namespace

Inventory inventory(const topology::Node& node, bool from_file, std::vector<DriverGpu> driver) {
  const auto described = [&](const DriverGpu& device) {
    return std::any_of(node.gpus.begin(), node.gpus.end(),
                       [&](const auto& gpu) { return gpu.pci == device.pci; });
  };
  if (!driver.empty() && (!from_file || std::all_of(driver.begin(), driver.end(), described))) {
    return {std::move(driver), true};
  }
  Inventory result{.amd = node.amd};
  for (const auto& gpu : node.gpus) result.gpus.push_back({gpu.pci, gpu.uuid, true, {}});
  return result;
}

Grant read_grant(const Environment& environment, const Inventory& inventory) {
  const bool in_job = environment.contains("SLURM_JOB_ID");
  // A job step inherits the first node's SLURM_JOB_GPUS, which says nothing about this node.
  const bool in_step = names_a_step(environment);
  const auto indexes =
      split(value_of(environment, in_step ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS"), ',');
  Grant grant;
  grant.in_step = to_count(value_of(environment, "SLURM_GPUS_ON_NODE")).value_or(0);
  grant.shared = in_job && (environment.contains("SLURM_SHARDS_ON_NODE") ||
                            environment.contains("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"));
  const auto listed = listed_gpus(environment, inventory);
  if (listed) {
    grant.gpus = resolve_gpus(*listed, indexes, inventory);
  } else if (!in_job) {
    // A GPU without a driver is unusable, so it counts only if a topology file lists it.
    if (inventory.from_driver || environment.contains("YOKE_TOPOLOGY")) {
      grant.gpus = usable_gpus(inventory);
    }
  } else if (!indexes.empty()) {
    grant.gpus = step_gpus(static_cast<int>(indexes.size()),
                           topology::parse_indexes(join(indexes, ",")), inventory);
  }
  // Slurm narrows both lists together. A user's own list is left as it is.
  const bool slurms_list = !listed || (!indexes.empty() && indexes.size() == grant.gpus.size());
  grant.narrowed = slurms_list && std::cmp_less(grant.gpus.size(), grant.in_step);
  grant.isolated = grant.narrowed && inventory.from_driver &&
                   std::cmp_less(usable_gpus(inventory).size(), grant.in_step);
  return grant;
}

bool sees_a_gpu(const Environment& environment) {
  const auto listed = environment.find("CUDA_VISIBLE_DEVICES");
  if (listed != environment.end()) {
    return !ends_list(trim(listed->second.substr(0, listed->second.find(','))));
  }
  return std::ranges::any_of(topology::driver_gpus(false), &DriverGpu::accessible);
}

std::vector<Gpu> step_gpus(int count, const topology::Indexes& indexes,
                           const Inventory& inventory) {
  auto gpus = usable_gpus(inventory);
  if (std::cmp_equal(gpus.size(), count)) return gpus;
  gpus.clear();
  if (std::cmp_not_equal(indexes.size(), count)) return gpus;
  for (const int index : indexes) {
    const auto name = std::to_string(index);
    if (std::cmp_less(index, inventory.gpus.size())) {
      gpus.push_back(gpu_of(inventory.gpus[index], name));
    } else {
      gpus.push_back({fmt::format("{:04}", index), name, "", ""});
    }
  }
  return gpus;
}

}  // namespace yoke::slurm
