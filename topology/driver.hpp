#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::topology {

struct DriverGpu {
  std::string pci;
  std::string uuid;
  bool accessible = true;           ///< It is false if a device cgroup or container hides the GPU.
  std::vector<std::string> slices;  ///< These are the UUIDs of the GPU's MIG slices.
  std::string file{};               ///< This is the device file, such as /dev/nvidia2.
};

/// Returns the GPUs that NVIDIA's driver lists in proc/ and dev/ under `root`, in PCI order. It
/// opens no GPU.
std::vector<DriverGpu> read_driver_tree(const std::filesystem::path& root);

/// Adds the MIG slices in the output of `nvidia-smi -L` to their GPUs.
void add_slices(std::vector<DriverGpu>& gpus, std::string_view listing);

/// Returns this machine's NVIDIA GPUs. MIG slices are listed only if `with_slices` is set, because
/// that needs nvidia-smi, which is slow.
std::vector<DriverGpu> driver_gpus(bool with_slices);

/// Rewrites a PCI address such as "6:00.0" or "00000000:06:00.0" as "0000:06:00.0". Returns "" if
/// the text is not an address.
std::string normal_pci_address(const std::string& address);

}  // namespace yoke::topology
