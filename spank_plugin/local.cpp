// This is the part of the plugin that runs in srun. srun calls the plugin before it reads its
// environment, and offers no way to change an option later. So the plugin parses the command line
// itself, and sets srun's input variables for the options that it wants to add.

#include <algorithm>
#include <cstdlib>

#include "base/random.hpp"
#include "base/text.hpp"
#include "slurm/container.hpp"
#include "slurm/per_node.hpp"
#include "slurm/program.hpp"
#include "slurm/request.hpp"
#include "slurm/stale.hpp"
#include "slurm/step_options.hpp"
#include "slurm/watch.hpp"
#include "spank_plugin/plugin.hpp"

namespace yoke::spank {
namespace {

/// sbatch and salloc pass --yoke to their job steps in this variable.
constexpr auto inherited_variable = "SLURM_SPANK__SLURM_SPANK_OPTION_yoke_yoke";

bool has_listed_name(const Config& config, const std::string& program) {
  return std::ranges::any_of(config.programs.value_or(Words{"trainer"}), [&](const auto& name) {
    return name == program || name == base_name(program);
  });
}

/// A job step that asks for yoke would fail without it, so srun is ended. One that inherits --yoke
/// has already waited in the queue, and runs on.
bool is_admitted(const Config& config, const slurm::SrunCommand& command,
                 const Environment& environment, bool typed, bool inherited) {
  const auto why_not = slurm::outside_pilot(config, command, environment);
  if (why_not.empty()) return true;
  const char* cure = slurm::uses_pyxis(command, environment)
                         ? "without it, only a container that is a program can be placed, as in "
                           "yrun apptainer exec"
                         : "use yrun in place of srun";
  if (typed || inherited) slurm_error("yoke: %s; %s", why_not.c_str(), cure);
  if (typed) _exit(2);
  return false;
}

/// srun takes any unambiguous prefix of an option. Other names are returned as they are.
std::string full_option_name(const std::string& typed) {
  for (const auto& option : slurm::step_options) {
    if (typed.starts_with("yoke-") && std::string_view(option.name).starts_with(typed)) {
      return option.name;
    }
  }
  return typed;
}

std::optional<std::string> typed_option(const slurm::SrunCommand& command) {
  for (const char* spelling : {"yoke", "yok", "yo", "y"}) {
    if (auto value = command.find(spelling)) return value;
  }
  // Any other of the plugin's options asks for yoke too, unless it only turns the watch off.
  for (const auto& option : command.options) {
    if (option.name == "yoke-watch" && option.value == "off") continue;
    if (slurm::is_step_option(option.name)) return "";
  }
  return std::nullopt;
}

/// Ends srun if the user's input is refused, because Slurm ignores what an optional plugin returns.
template <class Action>
void or_end_srun(Action action) {
  try {
    action();
  } catch (const std::invalid_argument& error) {
    slurm_error("yoke: %s", error.what());
    _exit(2);
  }
}

void settle_options(slurm::StageSettings& settings, const slurm::SrunCommand& command,
                    const Environment& environment) {
  settings.watch = !settings.bind_only;
  for (const auto& option : command.options) {
    if (slurm::is_step_option(option.name)) slurm::apply_step_option(option, settings);
  }
  // A job step that only inherits --yoke keeps its tasks, whatever they start.
  if (!settings.optional) {
    for (const auto& warning : slurm::settle_launcher(settings, command.program, environment)) {
      write_all(STDERR_FILENO, "yoke: warning: " + warning + '\n');
    }
  }
  slurm::settle_watch(settings, command, environment);
  if (settings.watch) setenv(slurm::watch_key_variable, slurm::new_watch_key().c_str(), 1);
}

void export_request(const slurm::Request& request, const Words& stale) {
  for (const auto& name : stale) unsetenv(name.c_str());
  for (const auto& [option, value] : request.options) {
    for (const auto& name : slurm::variables_of(option)) {
      setenv(name.c_str(), value.empty() ? "1" : value.c_str(), 1);
    }
  }
  if (!request.settings.bind_only) setenv(slurm::secret_variable, random_hex(16).c_str(), 1);
  setenv(slurm::settings_variable, join(slurm::to_words(request.settings), " ").c_str(), 1);
}

}  // namespace

void prepare_step(const Config& config) {
  unsetenv(slurm::settings_variable);  // It may be left from an enclosing job step.
  auto arguments = command_line_of(getpid());
  if (arguments.size() < 2) return;
  arguments.erase(arguments.begin());
  const char* inherited = std::getenv(inherited_variable);
  const auto may_concern = [&](const std::string& word) {
    return word.starts_with("--y") || has_listed_name(config, word);
  };
  if (inherited == nullptr && !config.bind_by_default &&
      std::none_of(arguments.begin(), arguments.end(), may_concern)) {
    return;
  }

  const auto environment = current_environment();
  const std::string srun = std::filesystem::read_symlink("/proc/self/exe");
  slurm::SrunCommand command;
  try {
    command = slurm::parse_srun(arguments, slurm::ask_srun(srun, environment));
    for (auto& option : command.options) option.name = full_option_name(option.name);
  } catch (const std::invalid_argument&) {
    return;  // srun will report the mistake.
  }
  if (command.program.empty() ||
      base_name(command.program.front()) == base_name(slurm::stage_program)) {
    return;
  }
  const auto typed = typed_option(command);
  const auto choice = typed.value_or(inherited == nullptr ? "" : inherited);
  const auto& program = command.program.front();
  // The host's program of that name says nothing about a container's, unless it is mounted there.
  const auto path = find_program(program, environment).value_or("");
  const bool pyxis = slurm::uses_pyxis(command, environment);
  const bool on_yoke = (!pyxis || slurm::is_mounted(path, command, environment)) &&
                       slurm::built_on_yoke(program, environment);
  // If the job step itself asks for yoke, the plugin may change its tasks, CPUs and MPI type.
  const bool managed = typed || (has_listed_name(config, program) && (config.programs || on_yoke));
  if (choice == "off" || command.heterogeneous || command.find("multi-prog") ||
      (!managed && inherited == nullptr && !config.bind_by_default)) {
    return;
  }
  if (!is_admitted(config, command, environment, typed.has_value(), inherited != nullptr)) return;

  auto settings =
      slurm::parse_settings(words(value_of(environment, slurm::yrun_settings_variable)));
  unsetenv(slurm::yrun_settings_variable);
  settings.optional = !managed;
  settings.bind_only = !managed && inherited == nullptr;
  settings.verbose = choice == "verbose";
  settings.terminal = isatty(STDOUT_FILENO) != 0;
  settings.pyxis = pyxis && !on_yoke;
  or_end_srun([&] { settle_options(settings, command, environment); });
  // The variables of an enclosing job step must not be mistaken for the user's binding.
  const auto stale = slurm::stale_variables(environment);
  slurm::Site site;
  if (managed) site = slurm::ask_site(srun, command, environment, stale);
  site.can_unbind_gpus = !settings.bind_only;  // place_task restores what Slurm unsets.
  const auto asked = slurm::without(environment, stale);
  const slurm::RequestPolicy policy{on_yoke, managed, config.cpus_per_gpu, on_yoke};
  or_end_srun([&] {
    export_request(slurm::request(command, asked, site, policy, settings),
                   managed ? stale : Words{});
  });
}

}  // namespace yoke::spank
