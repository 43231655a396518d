#pragma once

#include <string>

#include "base/process.hpp"

namespace yoke::slurm {

/// Carries the plugin's decision from srun to the tasks. Under --export=NONE, Slurm passes on only
/// the variables whose names begin with SLURM.
inline constexpr auto settings_variable = "SLURM_YOKE_STAGE";
/// Carries to the plugin in srun those of yrun's settings for which the plugin has no option.
inline constexpr auto yrun_settings_variable = "SLURM_YOKE_YRUN";
/// Holds the seconds without a heartbeat after which a rank is lost, if less than the timeout.
inline constexpr auto silence_variable = "SLURM_YOKE_SILENCE";
/// Holds the secret with which the tasks meet over TCP. The program does not get this variable.
inline constexpr auto secret_variable = "SLURM_YOKE_SECRET";
inline constexpr auto stage_program = "libexec/yoke/yoke-stage";
inline constexpr int most_ranks_per_gpu = 64;
/// As `gpus_per_rank`, this gives each node one rank.
inline constexpr int all_gpus = 0;

/// Holds what yrun or the plugin tells yoke-stage. Its command-line form is private, because both
/// ends come from one installation.
struct StageSettings {
  int ranks_per_gpu = 1;
  int gpus_per_rank = 1;
  int restart = 0;
  bool managed = false;      ///< yoke requested the job step, so Slurm ends it when a task fails.
  bool keep_cpus = false;    ///< The user gave --cpu-bind.
  bool keep_memory = false;  ///< The user gave --mem-bind.
  bool keep_gpus = false;    ///< The user gave --gpu-bind.
  bool keep_pmi = false;     ///< The user or the site chose the MPI type, for the program.
  bool terminal = false;     ///< The ranks' output goes to a terminal.
  bool sentinel = false;     ///< Each task gets a process that watches its slurmstepd.
  bool tf_config = false;
  bool verbose = false;
  bool counted_tasks = false;    ///< The user chose the number of tasks.
  bool task_output = false;      ///< srun labels or splits the output by task.
  bool clean_apptainer = false;  ///< The program runs in Apptainer, with a clean environment.

  // These settings are for a launcher such as torchrun, which is the only rank of its node.
  bool launcher = false;
  bool equal_nodes = false;  ///< It needs equally many workers on all nodes.
  bool c10d = false;         ///< It uses the rendezvous backend of that name.
  bool standalone = false;   ///< It was told to ignore other nodes.

  // These settings are for the watch over a program that is not built on yoke. Times are in
  // seconds.
  bool watch = false;
  bool kill_on_failure = false;  ///< A rank that fails is meant to end the job step.
  int stall = 60;
  int timeout = 0;         ///< 0 means never.
  int stop_timeout = 600;  ///< The ranks may take so long to save after TERM.
  std::string out, title;  ///< The summary in the folder `out` calls the program `title`.

  // These settings are for the plugin, which cannot start ranks itself.
  bool plan = false;       ///< The stage prints this task's placement instead of starting it.
  bool optional = false;   ///< The stage leaves the job step alone unless it has a task per GPU.
  bool bind_only = false;  ///< The stage exports no variables.
  bool pyxis = false;      ///< The plugin must place the task before pyxis moves it.

  // These settings are for a launch outside a job step.
  bool local = false;
  bool label = false;
  int ranks = 0;  ///< 0 means one rank on each GPU.
  int gpus = 0;   ///< 0 means all GPUs.

  [[nodiscard]] bool owns_node() const { return gpus_per_rank == all_gpus; }
};

Words to_words(const StageSettings& settings);

/// Throws std::invalid_argument for a word that to_words does not write.
StageSettings parse_settings(const Words& words);

/// This variable equals YOKE_TOPOLOGY if the site set the file, and not the user.
inline constexpr auto site_topology_variable = "YOKE_SITE_TOPOLOGY";

}  // namespace yoke::slurm
