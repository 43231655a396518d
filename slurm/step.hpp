#pragma once

#include <string>
#include <vector>

#include "base/process.hpp"
#include "topology/indexes.hpp"

namespace yoke::slurm {

enum class Where {
  outside,  ///< The process is in no job.
  salloc,   ///< It is in a job, but not on one of the job's nodes.
  batch,    ///< It is in a batch script.
  shell,    ///< It was started from an interactive shell on one of the job's nodes.
  task,     ///< It is in a task of a job step.
};

/// Returns whether SLURM_STEP_ID names a job step that srun has started. Slurm 26.05 also sets that
/// variable in a batch script, to -5.
bool names_a_step(const Environment& environment);

/// Returns the Slurm context of this process. A job that was submitted from a job step inherits
/// that job step's variables, so they are checked against the process tree.
Where whereabouts(const Environment& environment);

/// Describes a Slurm task and the size of its job step.
struct Task {
  int id = 0;
  int local_id = 0;
  int node = 0;
  int size = 1;
  std::vector<int> per_node{1};
};

/// Returns whether this process was started by a job step's task or by a fan-out. It looks at the
/// process's ancestors, and so works where the environment has been cleaned.
bool descends_from_launcher();

inline constexpr auto cleaned_environment_warning =
    "warning: srun or yrun has started this program, but its environment was cleaned, so each copy "
    "runs on its own. Leave out env -i, or the container's --cleanenv";

/// Throws std::invalid_argument if Slurm's variables are missing or contradict each other.
Task read_task(const Environment& environment);

/// Returns the CPUs of all the job step's tasks on this node, given this task's `own`. Every task
/// on the node gets the same result.
topology::Indexes step_cpus(const Environment& environment, const topology::Indexes& own);

/// Returns "JOB.STEP". Either part is empty if there is no job or no job step.
std::string step_name(const Environment& environment);

/// Returns Slurm's name for this node, or else the host name.
std::string node_name(const Environment& environment);

std::string host_name();

/// Returns a name that all processes of one kernel share, until it boots again.
std::string kernel_name();

}  // namespace yoke::slurm
