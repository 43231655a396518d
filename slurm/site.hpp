#pragma once

// These functions query the cluster through scontrol and srun. They avoid libslurm, whose ABI
// changes with each release. If a command does not answer, its part of the result stays empty.

#include <string>
#include <vector>

#include "slurm/lists.hpp"
#include "slurm/srun_command.hpp"
#include "topology/indexes.hpp"

namespace yoke::slurm {

/// Describes a node of a partition, or the part of a node that a job has.
struct NodeResources {
  std::string name;
  int cpus = 0;  ///< One job may have this many CPUs.
  std::vector<GpuCount> gpus;
  int threads_per_core = 1;
  long megabytes = 0;
  topology::Indexes gpu_indexes{};  ///< They are known only for a job.
};

struct Site {
  Words mpi_types;
  /// This says whether a task can still find its job step's GPUs under --gpu-bind=none. Slurm 22.05
  /// and 23.02 unset the GPU variables, so only a device cgroup can show the GPUs there.
  bool can_unbind_gpus = true;
  /// These are the job's nodes inside an allocation, and the partition's nodes outside one.
  std::vector<NodeResources> nodes;
  bool binds_cpus = true;
  bool in_step = false;  ///< Another job step, such as a shell, may already hold the resources.
  bool has_default_cpus_per_gpu = false;
  long default_megabytes_per_cpu = 0;
  bool has_default_mpi = false;  ///< MpiDefault names a plugin.
};

/// Queries the job or partition in which the command would run, ignoring the `stale` variables.
/// `srun` is the path of srun.
Site ask_site(const std::string& srun, const SrunCommand& command, const Environment& inherited,
              const Words& stale);

/// Returns the output of `scontrol show config`, in which config_value() looks up a key.
std::string ask_config(const Environment& environment);
std::string config_value(const std::string& text, const std::string& key);

/// Returns the values that --mpi accepts.
Words ask_mpi_types(const std::string& srun, const Environment& environment);

/// Explains that plain srun has given the tasks no way to meet, and what the user can do.
std::string explain_no_rendezvous(const Environment& environment);

std::vector<NodeResources> ask_job_nodes(const std::string& job, const Environment& environment);

/// Returns what the node of this task offers to one job of its partition, or nothing if slurmctld
/// does not answer. Each of two queries may take up to `limit`.
std::optional<NodeResources> ask_own_node(const Environment& environment,
                                          std::chrono::seconds limit);

struct JobStatus {
  std::string state;     ///< This is Slurm's JobState, such as "RUNNING".
  std::string exact_id;  ///< In a job array, this id names only this task.
  bool batch = false;
  std::optional<std::chrono::seconds> time_left;
  bool may_requeue = true;
};

JobStatus ask_job_status(const std::string& job, const Environment& environment);

/// Returns the partition of a job that names none, or "" if it is unknown.
std::string ask_default_partition(const Environment& environment);

/// Returns the address at which a task reaches a node of its job step. It asks slurmctld only if
/// Slurm's node names are not host names.
std::string address_of_node(const std::string& node, const Environment& environment);

/// Has slurmctld send a signal to the job step that a process on this host runs as srun. Returns
/// false if there is no such job step, or if that fails.
bool signal_step_of(pid_t srun, int signal, const Environment& environment);

/// Drops the variables that would make scancel pass over a job step, or ask a question.
Environment for_scancel(Environment environment);

/// Reads the output of `scontrol --details show job`.
std::vector<NodeResources> parse_job_nodes(const std::string& text);

}  // namespace yoke::slurm
