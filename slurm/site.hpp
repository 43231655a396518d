#pragma once

// What Slurm's own commands say about the cluster. They are used instead of libslurm, whose ABI changes with each
// release. An answer that does not come leaves its part empty.

#include <string>
#include <vector>

#include "slurm/lists.hpp"
#include "slurm/srun_command.hpp"
#include "topology/indexes.hpp"

namespace yoke::slurm {

/// A node of a partition, or a job's part of one.
struct NodeResources {
  std::string name;
  int cpus = 0;  ///< that one job may have
  std::vector<GpuCount> gpus;
  int threads_per_core = 1;
  long megabytes = 0;
  topology::Indexes gpu_indexes{};  ///< for a job
};

struct Site {
  Words mpi_types;
  /// Whether --gpu-bind=none leaves a task a way to tell which GPUs its step has. In 22.05 and 23.02 it unsets the
  /// variables, which leaves only a device cgroup to tell by.
  bool can_unbind_gpus = true;
  /// The job's nodes in an allocation, else those of the partition.
  std::vector<NodeResources> nodes;
  bool binds_cpus = true;
  bool in_step = false;  ///< a step of the job, such as a shell, may hold its resources already
  bool has_default_cpus_per_gpu = false;
  long default_megabytes_per_cpu = 0;
};

/// Asks about the job or partition that the command would run in without the `stale` variables. `srun` is that
/// program's path.
Site ask_site(const std::string& srun, const SrunCommand& command, const Environment& inherited, const Words& stale);

/// What `scontrol show config` prints, and a value in it.
std::string ask_config(const Environment& environment);
std::string config_value(const std::string& text, const std::string& key);

/// The values that --mpi takes.
Words ask_mpi_types(const std::string& srun, const Environment& environment);

/// Why ranks cannot join without PMIx, and what the user or the site can do.
std::string explain_no_pmix(const Environment& environment);

std::vector<NodeResources> ask_job_nodes(const std::string& job, const Environment& environment);

struct JobStatus {
  std::string state;     ///< such as "RUNNING"
  std::string exact_id;  ///< names this task alone of an array
  bool batch = false;
  std::optional<std::chrono::seconds> time_left;
};

JobStatus ask_job_status(const std::string& job, const Environment& environment);

/// The address at which Slurm reaches a node, or "".
std::string ask_node_address(const std::string& node, const Environment& environment);

/// Reads the output of `scontrol --details show job`.
std::vector<NodeResources> parse_job_nodes(const std::string& text);

}  // namespace yoke::slurm
