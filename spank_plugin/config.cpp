#include <fmt/format.h>

#include "spank_plugin/plugin.hpp"
#include "topology/text.hpp"

namespace yoke::spank {

std::string complaint_about(const std::string& argument, const std::string& why) {
  return fmt::format(
      "ignoring '{}' in plugstack.conf{}; valid are programs=NAME,... default=on|off cpus_per_gpu=N topology=FILE",
      argument, why);
}

Config parse_config(const Words& arguments) {
  Config config;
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
    } else {
      config.complaints.push_back(complaint_about(argument));
    }
  }
  return config;
}

}  // namespace yoke::spank
