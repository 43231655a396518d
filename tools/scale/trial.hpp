#pragma once

#include "base/process.hpp"
#include "tools/run_record.hpp"

namespace yoke::tools {

struct TrialPlan {
  Words srun_options, program;
  std::string gpu_type;  ///< It includes its colon, or is empty.
  int most_gpus = 1;
  bool on_cpus = false;  ///< A CPU rank stands in for each GPU.
  bool watched = false;  ///< The program is not built on yoke, so the watch times it.
  double seconds = 0;
  std::filesystem::path folder;
};

struct Trial {
  int gpus = 0;
  std::filesystem::path folder;
  std::string failure{};  ///< The members below are valid only if this is empty.
  RunSummary summary{};
  /// This is the throughput in the trial's second half, after the kernels have been autotuned.
  double images_per_second = 0;
  Words warnings{};  ///< These say what makes the measurement doubtful.
};

/// Returns whether the trials must use CPU ranks, because there is neither Slurm nor a GPU.
bool counts_cpu_ranks(const TrialPlan& plan);

/// Trains through yrun in a fresh folder below the plan's folder, and stops the run once it has
/// trained for long enough.
Trial run_trial(const TrialPlan& plan, int gpus);

}  // namespace yoke::tools
