#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace yoke::topology {

struct DriverGpu {
  std::string pci;
  std::string uuid;
  bool accessible = true;           ///< false if a device cgroup or a container hides it
  std::vector<std::string> slices;  ///< the UUIDs of its MIG slices
  std::string file{};               ///< such as /dev/nvidia2
};

/// The GPUs in PCI order, as NVIDIA's driver lists them in proc/ and dev/ under `root`. Opens no GPU.
std::vector<DriverGpu> read_driver_tree(const std::filesystem::path& root);

/// Adds the slices in the output of `nvidia-smi -L` to their GPUs.
void add_slices(std::vector<DriverGpu>& gpus, std::string_view listing);

/// This machine's NVIDIA GPUs. Slices are known only to nvidia-smi, which is slow, so it is asked only `with_slices`.
std::vector<DriverGpu> driver_gpus(bool with_slices);

/// An address such as "6:00.0" or "00000000:06:00.0" as "0000:06:00.0", or "" if it is not an address.
std::string normal_pci_address(const std::string& address);

}  // namespace yoke::topology
