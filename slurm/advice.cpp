#include "slurm/advice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

/// The option with which a job asks for CPUs, and the number of times that it counts on this node.
struct CpuOption {
  const char* name;
  int units;
};

int number_in(const Environment& environment, const char* name) {
  return to_count(value_of(environment, name)).value_or(0);
}

/// Slurm refuses --cpus-per-gpu beside --cpus-per-task, and mishandles it beside --gpus-per-task.
CpuOption cpu_option(const Environment& environment) {
  const int gpus = number_in(environment, "SLURM_GPUS_ON_NODE");
  const int cpus_per_task = number_in(environment, "SLURM_CPUS_PER_TASK");
  const int gpus_per_task = total(gpus_in_option(value_of(environment, "SLURM_GPUS_PER_TASK")));
  const bool per_task = cpus_per_task > 0 || gpus_per_task > 0;
  if (gpus > 0 && (environment.contains("SLURM_CPUS_PER_GPU") || !per_task)) {
    return {"--cpus-per-gpu", gpus};
  }
  const auto counts = expand_counts(value_of(environment, "SLURM_STEP_TASKS_PER_NODE"));
  int tasks = counts.empty() ? 1 : std::ranges::max(counts);
  // After a fan-out that variable counts ranks, of which one task may have several.
  if (cpus_per_task > 0) {
    tasks = std::min(tasks, number_in(environment, "SLURM_CPUS_ON_NODE") / cpus_per_task);
  }
  return {"--cpus-per-task", std::max(tasks, 1)};
}

}  // namespace

std::string advise_more_cores(const Environment& environment,
                              const std::optional<NodeResources>& node) {
  if (!environment.contains("SLURM_JOB_ID")) return "use a machine with more cores";
  const auto [option, units] = cpu_option(environment);
  if (!node) return fmt::format("ask for more CPUs with {}", option);

  long offered = node->cpus;
  if (const int megabytes = number_in(environment, "SLURM_MEM_PER_CPU"); megabytes > 0) {
    offered = std::min(offered, node->megabytes / megabytes);
  }
  const auto each = [&, units = units](long cpus) {
    return cpus / units - cpus / units % std::max(1, node->threads_per_core);
  };
  const long has = number_in(environment, "SLURM_CPUS_ON_NODE");
  const int gpus = number_in(environment, "SLURM_GPUS_ON_NODE");
  const long fair = offered * gpus / std::max({total(node->gpus), gpus, 1});
  for (const long cpus : {fair, std::min(2 * has, offered), offered}) {
    if (each(cpus) * units > has) return fmt::format("ask for {}={}", option, each(cpus));
  }
  return fmt::format("run fewer ranks on each node, or use larger nodes: {} offers only {}",
                     node->name, counted(offered, "CPU"));
}

}  // namespace yoke::slurm
