#include "slurm/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "slurm/lists.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {
namespace {

/// Returns the job step, such as "16.batch", from the title of the slurmstepd that started this
/// task. Returns "" if the title cannot be read.
std::string step_of_parent(pid_t task_pid) {
  const auto title = join(command_line_of(parent_of(task_pid).value_or(0)), " ");
  constexpr std::string_view prefix = "slurmstepd: [";
  if (!title.starts_with(prefix)) return {};
  const auto end = title.find_first_of(" ]", prefix.size());
  return title.substr(prefix.size(), end - prefix.size());
}

/// Returns whether the task looks like an interactive shell, as in `srun --pty bash -l`. That is a
/// process other than this one whose arguments are all options.
bool is_prompt(pid_t task_pid) {
  const auto line = command_line_of(task_pid);
  return task_pid != getpid() && !line.empty() &&
         std::all_of(line.begin() + 1, line.end(),
                     [](const auto& word) { return word.empty() || word[0] == '-'; });
}

int count_in(const Environment& environment, const std::string& name) {
  const auto value = to_count(value_of(environment, name));
  if (!value) {
    throw std::invalid_argument(
        fmt::format("{}='{}' is not a number", name, value_of(environment, name)));
  }
  return *value;
}

}  // namespace

bool names_a_step(const Environment& environment) {
  return environment.contains("SLURM_STEP_ID") && environment.at("SLURM_STEP_ID") != "-5";
}

Where whereabouts(const Environment& environment) {
  if (!environment.contains("SLURM_JOB_ID")) return Where::outside;
  if (!environment.contains("SLURMD_NODENAME")) return Where::salloc;
  const pid_t task_pid = to_count(value_of(environment, "SLURM_TASK_PID")).value_or(0);
  const auto step = step_of_parent(task_pid);
  if (step.ends_with(".batch") || !names_a_step(environment)) return Where::batch;
  // The interactive step that salloc may start has a special id, which is not a count.
  if (!to_count(environment.at("SLURM_STEP_ID"))) return Where::shell;
  if (environment.contains("SLURM_PTY_PORT") && is_prompt(task_pid)) return Where::shell;
  return Where::task;
}

bool descends_from_launcher() {
  for (pid_t process = getpid(); process > 1; process = parent_of(process).value_or(0)) {
    const auto step = step_of_parent(process);
    if (to_count(step.substr(step.find('.') + 1))) return true;
    const auto parent = command_line_of(parent_of(process).value_or(0));
    if (!parent.empty() && parent[0].ends_with(stage_program)) return true;
  }
  return false;
}

Task read_task(const Environment& environment) {
  const Task task{count_in(environment, "SLURM_PROCID"), count_in(environment, "SLURM_LOCALID"),
                  count_in(environment, "SLURM_NODEID"), count_in(environment, "SLURM_NTASKS"),
                  expand_counts(value_of(environment, "SLURM_STEP_TASKS_PER_NODE"))};
  const long listed = std::accumulate(task.per_node.begin(), task.per_node.end(), 0L);
  if (listed != task.size && environment.contains("SLURM_HET_SIZE")) {
    throw std::invalid_argument(
        "heterogeneous job steps are not supported; run a job step in one component");
  }
  if (listed != task.size || task.id >= task.size ||
      std::cmp_greater_equal(task.node, task.per_node.size()) ||
      task.local_id >= task.per_node[task.node]) {
    throw std::invalid_argument(
        fmt::format("SLURM_PROCID={} and SLURM_NTASKS={} do not fit SLURM_STEP_TASKS_PER_NODE={}; "
                    "do not set them, or use --preserve-env",
                    task.id, task.size, value_of(environment, "SLURM_STEP_TASKS_PER_NODE")));
  }
  return task;
}

topology::Indexes step_cpus(const Environment& environment, const topology::Indexes& own) {
  const auto type = value_of(environment, "SLURM_CPU_BIND_TYPE");
  const auto list = value_of(environment, "SLURM_CPU_BIND_LIST");
  if (type.find("map_cpu") != std::string::npos) {
    return topology::united(own, topology::parse_indexes(list));
  }
  auto cpus = own;
  if (type.find("mask_cpu") != std::string::npos) {
    for (const auto& mask : split(list, ',')) {
      cpus = topology::united(cpus, topology::parse_mask(mask));
    }
  }
  return cpus;
}

std::string step_name(const Environment& environment) {
  return value_of(environment, "SLURM_JOB_ID") + '.' + value_of(environment, "SLURM_STEP_ID");
}

std::string node_name(const Environment& environment) {
  return environment.contains("SLURMD_NODENAME") ? environment.at("SLURMD_NODENAME") : host_name();
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string kernel_name() {
  return host_name() + ' ' + trim(read_file("/proc/sys/kernel/random/boot_id").value_or(""));
}

}  // namespace yoke::slurm
