#include "launcher/stage/machine.hpp"

#include <fmt/format.h>

#include "slurm/stage_settings.hpp"
#include "topology/bind.hpp"

namespace yoke::launcher {

Machine inspect_machine(const Environment& environment) {
  Machine machine;
  auto file = value_of(environment, "YOKE_TOPOLOGY");
  try {
    try {
      machine.node = topology::discover_in_time(file);
    } catch (const std::invalid_argument& error) {
      // The site's mistake is not the job's.
      if (file != value_of(environment, slurm::site_topology_variable)) throw;
      machine.note = fmt::format("topology= in plugstack.conf is ignored: {}", error.what());
      machine.node = topology::discover_in_time(file = "");
    }
  } catch (const std::runtime_error& error) {
    machine.trouble = error.what();
    machine.node.allowed_cpus = topology::current_cpus();
    for (const int cpu : machine.node.allowed_cpus) machine.node.cores.push_back({{cpu}, 0, {0}});
    file.clear();
  }
  // Outside a job, a list of nothing means every GPU or slice. A driver with no capability files has no slices.
  std::error_code error;
  const bool slices = environment.contains("CUDA_VISIBLE_DEVICES")
                          ? environment.at("CUDA_VISIBLE_DEVICES").find("MIG-") != std::string::npos
                          : std::filesystem::exists("/dev/nvidia-caps", error);
  machine.inventory = slurm::inventory(machine.node, !file.empty(), topology::driver_gpus(slices));
  return machine;
}

}  // namespace yoke::launcher
