#include <fmt/core.h>

#include <cstdio>
#include <cstring>

#include "runtime/bootstrap/joined_world.hpp"
#include "runtime/health/stop_signals.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/step.hpp"
#include "topology/text.hpp"

namespace yoke {
namespace {

using bootstrap::say;
using bootstrap::Stopped;

/// Each copy that another launcher started would take every GPU, and train alone.
void refuse_other_launchers(const Environment& environment) {
  struct Launcher {
    const char *name, *size, *rank;
  };
  const bool in_task = slurm::whereabouts(environment) == slurm::Where::task;
  for (const auto& [name, size, rank] : {Launcher{"torchrun", "TORCHELASTIC_RUN_ID", "RANK"},
                                         Launcher{"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
                                         Launcher{"mpiexec", in_task ? "MPI_LOCALNRANKS" : "PMI_SIZE", "PMI_RANK"}}) {
    if (!environment.contains(size) || !environment.contains(rank)) continue;
    if (environment.at(rank) != "0") throw Stopped{0};
    throw std::invalid_argument(
        fmt::format("this program starts its own ranks; leave out {}, and use srun or yrun", name));
  }
}

[[noreturn]] void hand_over(const Words& arguments, const Environment& environment) {
  refuse_other_launchers(environment);
  Words command{installed_file(slurm::stage_program), "--"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  // The name by which it was started, unless that now leads elsewhere.
  std::error_code error;
  const auto found = find_program(arguments.front(), environment);
  if (!found || !std::filesystem::equivalent(*found, "/proc/self/exe", error)) {
    command[2] = std::filesystem::read_symlink("/proc/self/exe");
  }
  throw std::runtime_error(
      fmt::format("cannot run {}: {}", command.front(), std::strerror(execute(command, environment))));
}

int run_as_rank(const WorldOptions& options, const Environment& environment, const std::function<int(World&)>& body) {
  bootstrap::JoinedWorld world(options, environment);
  try {
    world.connect();
    const int status = body(world);
    (void)std::fflush(nullptr);
    return status;
  } catch (const std::exception& error) {
    (void)std::fflush(nullptr);
    world.fail(error.what(), dynamic_cast<const CommunicationError*>(&error) != nullptr);
  }
}

}  // namespace

int run(int argc, char** argv, const WorldOptions& options, const std::function<int(World&)>& body) {
  try {
    health::defer_stop_signals();
    const auto environment = current_environment();
    if (value_of(environment, slurm::placed_variable) != slurm::step_name(environment)) {
      hand_over({argv, argv + argc}, environment);
    }
    return run_as_rank(options, environment, body);
  } catch (const Stopped& stopped) {
    return stopped.status;
  } catch (const std::exception& error) {
    say(error.what());
    return status_for(error);
  }
}

}  // namespace yoke
