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
      // A mistake in the site's file must not fail the user's job.
      if (file != value_of(environment, slurm::site_topology_variable)) throw;
      machine.site_file_warning =
          fmt::format("topology= in plugstack.conf is ignored: {}", error.what());
      file.clear();
      machine.node = topology::discover_in_time(file);
    }
  } catch (const std::runtime_error& error) {
    machine.discovery_error = error.what();
    machine.node.allowed_cpus = topology::current_cpus();
    for (const int cpu : machine.node.allowed_cpus) machine.node.cores.push_back({{cpu}, 0, {0}});
    file.clear();
  }
  // Outside a job, an unset CUDA_VISIBLE_DEVICES means every GPU or MIG slice. A driver without
  // capability files has no slices.
  bool slices = false;
  if (environment.contains("CUDA_VISIBLE_DEVICES")) {
    slices = environment.at("CUDA_VISIBLE_DEVICES").find("MIG-") != std::string::npos;
  } else {
    std::error_code error;
    slices = std::filesystem::exists("/dev/nvidia-caps", error);
  }
  machine.inventory = slurm::inventory(machine.node, !file.empty(), topology::driver_gpus(slices));
  return machine;
}

}  // namespace yoke::launcher
