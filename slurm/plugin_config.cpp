#include "slurm/plugin_config.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "slurm/site.hpp"

namespace yoke::slurm {

std::string ignored_option_warning(const std::string& argument, const std::string& why) {
  return fmt::format(
      "ignoring '{}' in plugstack.conf{}; valid are programs=NAME,... default=on|off "
      "cpus_per_gpu=N topology=FILE partitions=NAME,... accounts=NAME,...",
      argument, why);
}

PluginConfig parse_plugin_config(const Words& arguments) {
  PluginConfig config;
  for (const auto& argument : arguments) {
    const auto key = argument.substr(0, argument.find('='));
    const auto value = argument.substr(std::min(argument.size(), key.size() + 1));
    const int count = to_count(value).value_or(0);
    if (key == "programs" && key != argument) {
      config.programs = split(value, ',');
    } else if (key == "default" && (value == "on" || value == "off")) {
      config.bind_by_default = value == "on";
    } else if (key == "cpus_per_gpu" && count > 0) {
      config.cpus_per_gpu = count;
    } else if (key == "topology" && !value.empty()) {
      config.topology = value;
    } else if (key == "partitions" && !value.empty()) {
      config.partitions = split(value, ',');
    } else if (key == "accounts" && !value.empty()) {
      config.accounts = split(lower_case(value), ',');  // Slurm keeps accounts in lower case.
    } else {
      config.warnings.push_back(ignored_option_warning(argument));
    }
  }
  return config;
}

std::string outside_pilot(const PluginConfig& config, const SrunCommand& command,
                          const Environment& environment) {
  // A job step has the partition and account of its job, whatever its own options say.
  const bool in_job = asked(command, environment, "jobid").has_value();
  const auto value = [&](const char* option, const char* of_job) {
    return in_job ? value_of(environment, of_job)
                  : asked(command, environment, option).value_or("");
  };
  const auto account = lower_case(value("account", "SLURM_JOB_ACCOUNT"));
  if (!config.accounts.empty() && std::ranges::count(config.accounts, account) == 0) {
    return "this site has enabled the plugin only for --account=" + join(config.accounts, " or ");
  }
  if (config.partitions.empty()) return "";
  auto partitions = split(value("partition", "SLURM_JOB_PARTITION"), ',');
  if (partitions.empty()) partitions = {in_job ? "" : ask_default_partition(environment)};
  const auto is_listed = [&](auto& name) {
    return std::ranges::count(config.partitions, name) > 0;
  };
  if (std::ranges::all_of(partitions, is_listed)) return "";
  return "this site has enabled the plugin only for --partition=" + join(config.partitions, " or ");
}

}  // namespace yoke::slurm
