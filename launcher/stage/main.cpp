// yoke-stage [SETTING...] -- PROGRAM [ARGUMENT...]: turns the tasks of a step, or a plain process, into ranks.
//
//   survey    each task finds its GPUs, and the tasks tell each other
//   lay out   every task works out the same ranks from that
//   assign    and plans those of its node
//   start     if each task is a rank, it binds itself and becomes the program. If not, the first task of each node
//             starts that node's ranks under a PMIx server of its own, and the other tasks stand by.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "launcher/stage/start.hpp"
#include "slurm/stale.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

/// For a program that started unplaced, and has handed itself over.
int run_handed_over(Stage stage) {
  const auto& environment = stage.environment;
  const auto where = slurm::whereabouts(environment);
  const auto command = shell_quoted(stage.program);
  stage.handed_over = true;
  if (where == slurm::Where::task) {
    stage.settings = slurm::parse_settings(words(value_of(environment, slurm::settings_variable)));
    stage.settings.optional = stage.settings.bind_only = false;
    if (!stage.settings.managed) {
      // Slurm's own bindings look like a user's, except for these.
      const auto gpu_binding = value_of(environment, "SLURMD_TRES_BIND");
      stage.settings.keep_gpus |=
          gpu_binding.find("closest") != std::string::npos || gpu_binding.find("_gpu") != std::string::npos;
      stage.settings.keep_cpus |= value_of(environment, "SLURM_CPU_BIND_TYPE").starts_with("map_");
      stage.settings.ranks_per_gpu =
          std::clamp(to_count(value_of(environment, "SLURM_NTASKS_PER_GPU")).value_or(1), 1, slurm::most_ranks_per_gpu);
    }
    return run_in_step(stage);
  }
  const auto nodes = to_count(value_of(environment, "SLURM_JOB_NUM_NODES")).value_or(1);
  if (where == slurm::Where::salloc || (where == slurm::Where::batch && nodes > 1)) {
    throw std::invalid_argument(fmt::format(
        "{}. Start it on the job's nodes with: yrun {}",
        where == slurm::Where::salloc ? "this would run on the login node"
                                      : fmt::format("this would run on only one of the job's {} nodes", nodes),
        command));
  }
  if (where == slurm::Where::batch) {
    stage.environment = slurm::without(environment, slurm::stale_variables(environment));
  }
  stage.settings.terminal = isatty(STDOUT_FILENO) != 0;
  return run_locally(stage);
}

int run(const Words& arguments) {
  const auto separator = std::find(arguments.begin(), arguments.end(), "--");
  if (arguments.end() - separator < 2) {
    const bool version = arguments == Words{"--version"};
    if (!version && arguments != Words{"--help"}) {
      throw std::invalid_argument("yoke-stage is started by yrun; use that");
    }
    fmt::print("{}\n",
               version ? "yoke " YOKE_VERSION : "yoke-stage starts the ranks for yrun and the plugin; see yrun --help");
    return std::fflush(stdout);
  }
  const Stage stage{
      slurm::parse_settings({arguments.begin(), separator}), {separator + 1, arguments.end()}, current_environment()};
  // For this process alone. These plugins open GPUs and displays, in PMIx's use of hwloc too.
  setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_opencl,hwloc_cuda,hwloc_nvml,hwloc_rsmi,hwloc_levelzero", 0);
  if (separator == arguments.begin()) return run_handed_over(stage);
  if (stage.settings.plan) return answer_plugin(stage);
  return stage.settings.local ? run_locally(stage) : run_in_step(stage);
}

}  // namespace
}  // namespace yoke::launcher

int main(int argc, char** argv) {
  program_invocation_short_name = const_cast<char*>("yoke");  // users do not know this program's own
  // _exit, because the PMIx server's threads are still running.
  try {
    _exit(yoke::launcher::run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    _exit(yoke::launcher::report(error));
  }
}
