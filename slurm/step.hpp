#pragma once

#include <string>
#include <vector>

#include "topology/indexes.hpp"
#include "topology/process.hpp"

namespace yoke::slurm {

enum class Where {
  outside,  ///< in no job
  salloc,   ///< in a job, but not on one of its nodes
  batch,    ///< in a batch script
  shell,    ///< typed at a prompt on a job's node
  task,     ///< in a task of a step
};

/// Where this process is. A job that was submitted from a step inherits that step's variables, so they are checked
/// against the process tree.
Where whereabouts(const Environment& environment);

/// A task and its step.
struct Task {
  int id = 0;
  int local_id = 0;
  int node = 0;
  int size = 1;
  std::vector<int> per_node{1};
};

/// Throws std::invalid_argument if Slurm's variables are missing or contradict each other.
Task read_task(const Environment& environment);

/// The CPUs of all the step's tasks on this node, given this task's `own`. The same for each task.
topology::Indexes step_cpus(const Environment& environment, const topology::Indexes& own);

/// "JOB.STEP", with either part empty where there is none.
std::string step_name(const Environment& environment);

/// Slurm's name for this node, or else the host's.
std::string node_name(const Environment& environment);

std::string host_name();

/// The same for all processes of one kernel, until it boots again.
std::string kernel_name();

}  // namespace yoke::slurm
