#include "topology/driver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/process.hpp"
#include "base/text.hpp"

namespace yoke::topology {
namespace {

/// Returns the text that follows `key`, up to a closing parenthesis or the end of the line.
std::string text_after(std::string_view text, std::string_view key) {
  const auto start = text.find(key);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + key.size());
  return trim(text.substr(0, text.find_first_of(")\n")));
}

std::string nvidia_smi(Words arguments) {
  arguments.insert(arguments.begin(), "nvidia-smi");
  const auto answer = capture(arguments, current_environment(), std::chrono::seconds(20));
  return answer && answer->status == 0 ? answer->out : "";
}

void sort_by_address(std::vector<DriverGpu>& gpus) {
  std::sort(gpus.begin(), gpus.end(), [](const auto& a, const auto& b) { return a.pci < b.pci; });
}

}  // namespace

std::string normal_pci_address(const std::string& address) {
  auto fields = split(address, ':');
  if (fields.size() == 2) fields.insert(fields.begin(), "0");
  if (fields.size() != 3) return {};
  const auto last = split(fields.back(), '.');
  if (last.size() != 2) return {};
  fields = {fields[0], fields[1], last[0], last[1]};
  std::array<unsigned, 4> number{};
  for (std::size_t i = 0; i < number.size(); ++i) {
    const char* end = fields[i].data() + fields[i].size();
    const auto result = std::from_chars(fields[i].data(), end, number[i], 16);
    if (result.ec != std::errc() || result.ptr != end) return {};
  }
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", number[0], number[1], number[2], number[3]);
}

std::vector<DriverGpu> read_driver_tree(const std::filesystem::path& root) {
  std::vector<DriverGpu> gpus;
  std::error_code error;
  for (const auto& entry :
       std::filesystem::directory_iterator(root / "proc/driver/nvidia/gpus", error)) {
    const auto information = read_file(entry.path() / "information").value_or("");
    DriverGpu gpu;
    gpu.pci = normal_pci_address(entry.path().filename());
    gpu.uuid = text_after(information, "GPU UUID:");
    // The UUID has question marks until the GPU is first initialised.
    if (gpu.uuid.find('?') != std::string::npos) gpu.uuid.clear();
    // A device's minor number need not follow PCI order. access() is subject to device cgroups, as
    // open() is.
    gpu.file = root / "dev" / ("nvidia" + text_after(information, "Device Minor:"));
    gpu.accessible = access(gpu.file.c_str(), R_OK | W_OK) == 0;
    gpus.push_back(gpu);
  }
  sort_by_address(gpus);
  return gpus;
}

void add_slices(std::vector<DriverGpu>& gpus, std::string_view listing) {
  auto parent = gpus.end();
  for (const auto& line : split(listing, '\n')) {
    const auto uuid = text_after(line, "(UUID:");
    if (uuid.starts_with("GPU-")) {
      parent =
          std::find_if(gpus.begin(), gpus.end(), [&](const auto& gpu) { return gpu.uuid == uuid; });
    } else if (uuid.starts_with("MIG-") && parent != gpus.end()) {
      parent->slices.push_back(uuid);
    }
  }
}

std::vector<DriverGpu> driver_gpus(bool with_slices) {
  auto gpus = read_driver_tree("/");
  // WSL and sandboxed containers have a driver and no proc tree.
  if (gpus.empty() && (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0)) {
    for (const auto& line :
         split(nvidia_smi({"--query-gpu=pci.bus_id,uuid", "--format=csv,noheader"}), '\n')) {
      const auto fields = split(line, ',');
      if (fields.size() == 2) {
        gpus.push_back({normal_pci_address(trim(fields[0])), trim(fields[1]), true, {}});
      }
    }
    sort_by_address(gpus);
  }
  if (with_slices && !gpus.empty()) add_slices(gpus, nvidia_smi({"-L"}));
  return gpus;
}

}  // namespace yoke::topology
