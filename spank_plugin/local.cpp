// srun calls the plugin before it reads its environment, and offers no way to change an option later. So the plugin
// reads the command line for itself, and sets the input variables of the options that it would add.

#include <algorithm>
#include <cstdlib>

#include "slurm/program.hpp"
#include "slurm/request.hpp"
#include "slurm/stale.hpp"
#include "spank_plugin/plugin.hpp"
#include "topology/text.hpp"

namespace yoke::spank {
namespace {

/// How sbatch and salloc hand --yoke to the steps of their job.
constexpr auto inherited_variable = "SLURM_SPANK__SLURM_SPANK_OPTION_yoke_yoke";

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool is_listed(const Config& config, const std::string& program) {
  return std::any_of(config.programs.begin(), config.programs.end(),
                     [&](const auto& name) { return name == program || name == base_name(program); });
}

std::optional<std::string> typed_option(const slurm::SrunCommand& command) {
  for (const char* spelling : {"yoke", "yok", "yo", "y"}) {
    if (auto value = command.find(spelling)) return value;
  }
  return std::nullopt;
}

void carry_out(const slurm::Request& request, const Words& stale) {
  for (const auto& name : stale) unsetenv(name.c_str());
  for (const auto& [option, value] : request.options) {
    for (const auto& name : slurm::variables_of(option)) setenv(name.c_str(), value.empty() ? "1" : value.c_str(), 1);
  }
  setenv(slurm::settings_variable, join(slurm::to_words(request.settings), " ").c_str(), 1);
}

}  // namespace

void prepare_step(const Config& config) {
  unsetenv(slurm::settings_variable);  // an outer step's
  auto arguments = command_line_of(getpid());
  if (arguments.size() < 2) return;
  arguments.erase(arguments.begin());
  const char* inherited = std::getenv(inherited_variable);
  const auto may_concern = [&](const std::string& word) { return word.starts_with("--y") || is_listed(config, word); };
  if (inherited == nullptr && !config.bind_by_default &&
      std::none_of(arguments.begin(), arguments.end(), may_concern)) {
    return;
  }

  const auto environment = current_environment();
  const std::string srun = std::filesystem::read_symlink("/proc/self/exe");
  slurm::SrunCommand command;
  try {
    command = slurm::parse_srun(arguments, slurm::ask_srun(srun, environment));
  } catch (const std::invalid_argument&) {
    return;  // srun will say what is wrong
  }
  if (command.program.empty() || base_name(command.program.front()) == base_name(slurm::stage_program)) return;
  const auto typed = typed_option(command);
  const auto choice = typed.value_or(inherited == nullptr ? "" : inherited);
  const bool full = typed || is_listed(config, command.program.front());
  if (choice == "off" || command.heterogeneous || command.find("multi-prog") ||
      (!full && inherited == nullptr && !config.bind_by_default)) {
    return;
  }

  slurm::StageSettings settings;
  settings.optional = !full;
  settings.bind_only = !full && inherited == nullptr;
  settings.verbose = choice == "verbose";
  settings.terminal = isatty(STDOUT_FILENO) != 0;
  // An enclosing step's binding is not the user's.
  const auto stale = slurm::stale_variables(environment);
  auto site = full ? slurm::ask_site(srun, command, environment, stale) : slurm::Site{};
  site.can_unbind_gpus = !settings.bind_only;  // place_task restores what Slurm unsets
  const bool can_fan_out = slurm::built_on_yoke(find_program(command.program.front(), environment).value_or(""));
  const auto asked = slurm::without(environment, stale);
  carry_out(slurm::request(command, asked, site, {can_fan_out, full, config.cpus_per_gpu}, settings),
            full ? stale : Words{});
}

}  // namespace yoke::spank
