// yoke-stage [SETTING...] -- PROGRAM [ARGUMENT...]
//
// yoke-stage turns the tasks of a job step, or a plain process, into ranks:
//
//   1. Each task finds its GPUs, and the tasks all-gather the results (step_info.cpp).
//   2. Every task computes the same layout of ranks from them (slurm/layout.cpp).
//   3. Every task plans the binding of its node's ranks (assign.cpp).
//   4. If each task is a rank, it binds itself and execs the program. Otherwise the first task of
//      each node starts that node's ranks under its own PMIx server, which is called a fan-out
//      (start.cpp, start_in_step.cpp).
//
// yrun and the plugin pass settings. A program that links libyoke passes none.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/text.hpp"
#include "launcher/stage/sentinel.hpp"
#include "launcher/stage/start.hpp"
#include "slurm/stale.hpp"

namespace yoke::launcher {
namespace {

/// Places a program that links libyoke. It started without a placement, and has exec'd yoke-stage.
int run_from_libyoke(Stage stage) {
  const auto& environment = stage.environment;
  const auto where = slurm::whereabouts(environment);
  const auto command = shell_quoted(stage.program);
  stage.from_libyoke = true;
  if (where == slurm::Where::task) {
    stage.settings = slurm::parse_settings(words(value_of(environment, slurm::settings_variable)));
    stage.settings.optional = stage.settings.bind_only = false;
    if (!stage.settings.managed) {
      // Slurm's default bindings cannot be told from a user's. Only a user asks for the ones below.
      const auto gpu_binding = value_of(environment, "SLURMD_TRES_BIND");
      stage.settings.keep_gpus |= gpu_binding.find("closest") != std::string::npos ||
                                  gpu_binding.find("_gpu") != std::string::npos;
      stage.settings.keep_cpus |= value_of(environment, "SLURM_CPU_BIND_TYPE").starts_with("map_");
      stage.settings.ranks_per_gpu =
          std::clamp(to_count(value_of(environment, "SLURM_NTASKS_PER_GPU")).value_or(1), 1,
                     slurm::most_ranks_per_gpu);
    }
    return run_in_step(stage);
  }
  const auto nodes = to_count(value_of(environment, "SLURM_JOB_NUM_NODES")).value_or(1);
  if (where == slurm::Where::salloc || (where == slurm::Where::batch && nodes > 1)) {
    auto place = fmt::format("only one of the job's {} nodes", nodes);
    if (where == slurm::Where::salloc) place = "the login node";
    throw std::invalid_argument(fmt::format(
        "this would run on {}. Start it on the job's nodes with: yrun {}", place, command));
  }
  if (where == slurm::Where::outside && slurm::descends_from_launcher()) {
    say(slurm::cleaned_environment_warning);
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
    if (arguments == Words{"--version"}) {
      fmt::print("yoke {}\n", YOKE_VERSION);
    } else if (arguments == Words{"--help"}) {
      fmt::print("yoke-stage starts the ranks for yrun and the plugin; see yrun --help\n");
    } else {
      throw std::invalid_argument("yoke-stage is started by yrun; use that");
    }
    return std::fflush(stdout);
  }
  const Stage stage{slurm::parse_settings({arguments.begin(), separator}),
                    {separator + 1, arguments.end()},
                    current_environment()};
  // These hwloc plugins open GPUs and displays, even when PMIx loads hwloc. The ranks do not
  // inherit the variable, because `stage` already has its copy of the environment.
  setenv("HWLOC_PLUGINS_BLACKLIST",
         "hwloc_gl,hwloc_opencl,hwloc_cuda,hwloc_nvml,hwloc_rsmi,hwloc_levelzero", 0);
  if (separator == arguments.begin()) return run_from_libyoke(stage);
  if (stage.settings.plan) return plan_for_plugin(stage);
  if (stage.settings.local) return run_locally(stage);
  if (stage.settings.sentinel) start_sentinel(stage.environment);
  return run_in_step(stage);
}

}  // namespace
}  // namespace yoke::launcher

int main(int argc, char** argv) {
  // Messages begin with "yoke", because users do not know this program's name.
  program_invocation_short_name = const_cast<char*>("yoke");
  // The program ends with _exit, because the PMIx server's threads are still running.
  try {
    _exit(yoke::launcher::run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    _exit(yoke::launcher::report_error(error));
  }
}
