#include <exception>

#include "spank_plugin/plugin.hpp"

// Declared first, or as constants they would not be exported.
extern "C" {
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(yoke, 1)
}

namespace {

using namespace yoke::spank;

int check_option(int /*id*/, const char* argument, int remote) noexcept {
  const std::string_view value = argument == nullptr ? "" : argument;
  // An error in slurmstepd could drain the node. sbatch and salloc pass an absent value on as "(null)".
  if (remote != 0 || value.empty() || value == "(null)" || value == "on" || value == "off" || value == "verbose") {
    return 0;
  }
  slurm_error("yoke: --yoke takes on, off or verbose, not '%s'", argument);
  return -1;
}

/// A fault of the plugin's own never fails a job.
template <class Hook>
int guarded(Hook hook) noexcept {
  try {
    hook();
  } catch (const std::exception& error) {
    slurm_error("yoke: %s; the step is left as it is", error.what());
  }
  return 0;
}

}  // namespace

int slurm_spank_init(spank_t spank, int count, char** arguments) {
  return guarded([&] {
    static spank_option option{
        const_cast<char*>("yoke"),
        const_cast<char*>("[on|off|verbose]"),
        const_cast<char*>("start one task on each GPU, bound next to it, with torchrun's variables"),
        2,
        0,
        check_option};
    spank_option_register(spank, &option);
    const auto config = parse_config({arguments, arguments + count});
    if (spank_context() == S_CTX_LOCAL) prepare_step(config);
    if (spank_context() == S_CTX_REMOTE) {
      for (const auto& complaint : config.complaints) slurm_error("yoke: %s", complaint.c_str());
    }
  });
}

int slurm_spank_init_post_opt(spank_t spank, int count, char** arguments) {
  return guarded([&] {
    if (spank_context() == S_CTX_REMOTE) remember_step(spank, parse_config({arguments, arguments + count}));
  });
}

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
  return guarded([&] { place_task(spank, parse_config({arguments, arguments + count})); });
}
