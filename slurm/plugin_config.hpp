#pragma once

#include <string>

#include "base/process.hpp"
#include "slurm/srun_command.hpp"

namespace yoke::slurm {

/// Holds the options on the plugin's line in plugstack.conf.
struct PluginConfig {
  /// Without this list, the plugin acts on a program called trainer if that is built on yoke.
  std::optional<Words> programs;
  bool bind_by_default = false;
  int cpus_per_gpu = 0;
  std::string topology;
  Words partitions, accounts;  ///< An empty list admits all.
  Words warnings;              ///< There is one for each option that was ignored.
};

PluginConfig parse_plugin_config(const Words& arguments);
std::string ignored_option_warning(const std::string& argument, const std::string& why = "");

/// Returns why the site keeps the plugin from acting on a job step, or "" if it does not. It may
/// have to ask slurmctld for the default partition.
std::string outside_pilot(const PluginConfig& config, const SrunCommand& command,
                          const Environment& environment);

}  // namespace yoke::slurm
