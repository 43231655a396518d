// Slurm calls the hooks in this file, in this order:
//
//   slurm_spank_init           registers the options. In srun, prepare_step() rewrites the request.
//                              In slurmstepd, the hook logs mistakes in plugstack.conf.
//   slurm_spank_init_post_opt  calls remember_step() in slurmstepd, as root.
//   slurm_spank_task_init      calls place_task() in each task, as the user, just before exec.
//
// Every hook returns 0 and lets no exception escape, because an error in slurmstepd could drain the
// node.

#include <exception>

#include "slurm/step_options.hpp"
#include "spank_plugin/plugin.hpp"

// These constants would not be exported without an earlier extern declaration.
extern "C" {
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(yoke, 1)
}

namespace {

using namespace yoke::spank;
using yoke::slurm::parse_plugin_config;

int check_option(int /*id*/, const char* argument, int remote) noexcept {
  const std::string_view value = argument == nullptr ? "" : argument;
  // An error in slurmstepd could drain the node. sbatch and salloc pass an absent value on as
  // "(null)".
  if (remote != 0 || value.empty() || value == "(null)" || value == "on" || value == "off" ||
      value == "verbose") {
    return 0;
  }
  slurm_error("yoke: --yoke takes on, off or verbose, not '%s'", argument);
  return -1;
}

int check_step_option(int id, const char* argument, int remote) noexcept {
  try {
    yoke::slurm::StageSettings unused;
    const auto* name = yoke::slurm::step_options.at(id - 1).name;
    if (remote == 0) yoke::slurm::apply_step_option({name, argument, {}}, unused);
    return 0;
  } catch (const std::exception& error) {
    slurm_error("yoke: %s", error.what());
    return -1;
  }
}

void register_step_options(spank_t spank) {
  if (spank_context() == S_CTX_ALLOCATOR) return;
  // With these options, srun would find an abbreviation of --yoke ambiguous.
  for (const auto& word : yoke::command_line_of(getpid())) {
    const auto name = word.substr(0, word.find('='));
    if (name == "--y" || name == "--yo" || name == "--yok") return;
  }
  int id = 0;
  for (const auto& [name, value, help] : yoke::slurm::step_options) {
    spank_option option{
        const_cast<char*>(name), const_cast<char*>(value), const_cast<char*>(help), 1, ++id,
        check_step_option};
    spank_option_register(spank, &option);
  }
}

/// Runs a hook and logs its exceptions, so that a fault in the plugin never fails a job.
template <class Hook>
int guarded(Hook hook) noexcept {
  try {
    hook();
  } catch (const std::exception& error) {
    slurm_error("yoke: %s; the job step is left as it is", error.what());
  }
  return 0;
}

}  // namespace

int slurm_spank_init(spank_t spank, int count, char** arguments) {
  return guarded([&] {
    static spank_option option{
        const_cast<char*>("yoke"),
        const_cast<char*>("[on|off|verbose]"),
        const_cast<char*>(
            "start one task on each GPU, bound next to it, with torchrun's variables"),
        2,
        0,
        check_option};
    spank_option_register(spank, &option);
    register_step_options(spank);
    const auto config = parse_plugin_config({arguments, arguments + count});
    if (spank_context() == S_CTX_LOCAL) prepare_step(config);
    if (spank_context() == S_CTX_REMOTE) {
      for (const auto& warning : config.warnings) slurm_error("yoke: %s", warning.c_str());
    }
  });
}

int slurm_spank_init_post_opt(spank_t spank, int count, char** arguments) {
  return guarded([&] {
    if (spank_context() == S_CTX_REMOTE) {
      remember_step(spank, parse_plugin_config({arguments, arguments + count}));
    }
  });
}

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
  return guarded([&] { place_task(spank, parse_plugin_config({arguments, arguments + count})); });
}
