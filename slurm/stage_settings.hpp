#pragma once

#include <string>

#include "topology/process.hpp"

namespace yoke::slurm {

/// Carries the plugin's decision from srun to the tasks. Under --export=NONE, only names that begin with SLURM travel.
inline constexpr auto settings_variable = "SLURM_YOKE_STAGE";
inline constexpr auto stage_program = "libexec/yoke/yoke-stage";
inline constexpr int most_ranks_per_gpu = 64;

/// What yrun or the plugin tells yoke-stage. Its words are private: both ends come from one installation.
struct StageSettings {
  int ranks_per_gpu = 1;
  int restart = 0;
  bool managed = false;      ///< the step was asked for by yoke, so Slurm ends it when a task fails
  bool keep_cpus = false;    ///< the user gave --cpu-bind
  bool keep_memory = false;  ///< the user gave --mem-bind
  bool keep_gpus = false;    ///< the user gave --gpu-bind
  bool terminal = false;     ///< the ranks' output ends up on one
  bool tf_config = false;
  bool verbose = false;

  // For the plugin, which cannot start ranks itself:
  bool plan = false;       ///< print this task's placement instead of starting it
  bool optional = false;   ///< with no task per GPU, leave the step as it is
  bool bind_only = false;  ///< export nothing

  // With no step:
  bool local = false;
  bool label = false;
  int ranks = 0;  ///< 0 for one on each GPU
  int gpus = 0;   ///< 0 for all
};

Words to_words(const StageSettings& settings);

/// Throws std::invalid_argument for a word that to_words does not write.
StageSettings parse_settings(const Words& words);

/// Equal to YOKE_TOPOLOGY where that is the site's file, and not the user's.
inline constexpr auto site_topology_variable = "YOKE_SITE_TOPOLOGY";

}  // namespace yoke::slurm
