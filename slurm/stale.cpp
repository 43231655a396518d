#include "slurm/stale.hpp"

#include <algorithm>

#include "slurm/rank_variables.hpp"
#include "slurm/step.hpp"

namespace yoke::slurm {

Words stale_variables(const Environment& environment) {
  Words prefixes;
  if (names_a_step(environment) || environment.contains("SLURM_STEP_NODELIST")) {
    // Dropping these is safe, because a job step inherits its job's request from the controller.
    prefixes = {"SLURM_STEP",
                "SLURM_CPU_BIND",
                "SLURM_MEM_BIND",
                "SLURM_NTASKS",
                "SLURM_NPROCS",
                "SLURM_CPUS_PER_",
                "SRUN_CPUS_PER_TASK",
                "SLURM_MEM_PER_",
                "SLURM_TRES_",
                "SLURM_GRES",
                "SLURM_GPUS_PER_",
                "SLURM_GPU_BIND",
                "SLURM_DISTRIBUTION",
                "SLURM_PTY_",
                "SLURM_SRUN_COMM_",
                "SLURM_MPI_TYPE",
                "SLURM_PMIX_MAPPING",
                "SLURM_PMIXP_",
                "SLURMD_TRES_",
                "PMIX_",
                "PMI_",
                "SLURM_LABELIO",
                "SLURM_OVERCOMMIT"};
  }
  const auto of_a_rank = environment.contains(placed_variable) ? rank_variable_names() : Words{};
  Words stale;
  for (const auto& entry : environment) {
    const auto& name = entry.first;
    const auto begins = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (name == settings_variable || name == secret_variable ||
        std::count(of_a_rank.begin(), of_a_rank.end(), name) > 0 ||
        (std::any_of(prefixes.begin(), prefixes.end(), begins) && !name.starts_with("PMIX_MCA_"))) {
      stale.push_back(name);
    }
  }
  return stale;
}

Environment without(Environment environment, const Words& names) {
  for (const auto& name : names) environment.erase(name);
  return environment;
}

}  // namespace yoke::slurm
