#pragma once

#include "tools/run_record.hpp"
#include "topology/process.hpp"

namespace yoke::tools {

struct TrialPlan {
  Words srun_options, program;
  std::string gpu_type;  ///< with its colon, or empty
  int most_gpus = 1;
  bool on_cpus = false;  ///< a rank on CPUs stands for each GPU
  double seconds = 0;
  std::filesystem::path folder;
};

struct Trial {
  int gpus = 0;
  std::filesystem::path folder;
  std::string failure{};  ///< if it is empty, the rest is known
  RunSummary summary{};
  double images_per_second = 0;  ///< in the second half, when kernels have been chosen
};

/// Whether there is neither Slurm nor a GPU.
bool counts_cpu_ranks(const TrialPlan& plan);

/// Trains through yrun in a fresh folder below the plan's, and stops the run once it has trained for long enough.
Trial run_trial(const TrialPlan& plan, int gpus);

}  // namespace yoke::tools
