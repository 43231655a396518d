// The two ways into a world. Both end a failed job in the same way.

#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "runtime/bootstrap/joined_world.hpp"
#include "runtime/health/stop_signals.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/step.hpp"
#include "topology/text.hpp"

namespace yoke {
namespace {

using bootstrap::JoinedWorld;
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

[[noreturn]] void hand_over(const Environment& environment) {
  refuse_other_launchers(environment);
  const auto arguments = command_line_of(getpid());
  if (arguments.empty()) throw std::runtime_error("cannot read this program's command line; mount /proc");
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

/// Returns only in a rank, which has met the others and has yet to connect().
std::unique_ptr<JoinedWorld> become_rank(const WorldOptions& options, const char* for_cpus) {
  health::defer_stop_signals();
  const auto environment = current_environment();
  if (value_of(environment, slurm::placed_variable) != slurm::step_name(environment)) hand_over(environment);
  return std::make_unique<JoinedWorld>(options, environment, for_cpus);
}

/// For an exception that nothing has caught: ends the job, unless it is stopping in good order with the status
/// returned.
int conclude(std::unique_ptr<JoinedWorld> world, const std::exception_ptr& thrown) {
  std::cout.flush();
  (void)std::fflush(nullptr);
  try {
    std::rethrow_exception(thrown);
  } catch (const Stopped& stopped) {
    return stopped.status;
  } catch (const std::exception& error) {
    if (world) world->fail(error.what(), dynamic_cast<const CommunicationError*>(&error) != nullptr);
    say(error.what());
    return status_for(error);
  } catch (...) {
    if (world) world->fail("an exception of an unknown type", false);
    return 1;
  }
}

Device device_from_environment() {
  const auto wanted = lower_case(value_of(current_environment(), "YOKE_COMPUTE"));
  if (wanted.empty() || wanted == "auto") return Device::automatic;
  if (wanted == "cpu" || wanted == "cuda") return wanted == "cpu" ? Device::cpu : Device::cuda;
  throw std::invalid_argument(fmt::format("YOKE_COMPUTE takes auto, cuda or cpu, not '{}'", wanted));
}

/// That of join_world().
std::unique_ptr<JoinedWorld>& joined() {
  static auto* world = new std::unique_ptr<JoinedWorld>;  // exit() must not wait for the other ranks
  return *world;
}

std::terminate_handler terminate_before = nullptr;

[[noreturn]] void on_terminate() {
  if (!std::current_exception()) {
    terminate_before();
    std::abort();
  }
  const int status = conclude(std::move(joined()), std::current_exception());
  _exit(status);
}

void leave(World* /*world*/) {
  if (std::uncaught_exceptions() == 0) return joined().reset();
  // The program is on its way to a handler of its own. To wait for the others would end it before that has spoken; and
  // the libraries' destructors must not run beside the world's threads.
  on_exit(
      [](int status, void* /*context*/) {
        std::cout.flush();
        (void)std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

}  // namespace

std::shared_ptr<World> join_world(const WorldOptions& options) {
  if (terminate_before != nullptr) throw std::logic_error("join_world() was called twice; pass the first result on");
  terminate_before = std::set_terminate(on_terminate);
  try {
    joined() =
        become_rank({options.device == Device::automatic ? device_from_environment() : options.device, options.timeout},
                    "set YOKE_COMPUTE=cpu");
    joined()->connect();
    const int signal = joined()->stop_signal();
    joined()->supervise(false);
    if (signal != 0) (void)std::raise(signal);
  } catch (...) {
    on_terminate();
  }
  return {joined().get(), leave};
}

int run(const WorldOptions& options, const std::function<int(World&)>& body) {
  std::unique_ptr<JoinedWorld> world;
  try {
    world = become_rank(options, "use --device cpu");
    world->connect();
    const int status = body(*world);
    (void)std::fflush(nullptr);
    return status;
  } catch (...) {
    return conclude(std::move(world), std::current_exception());
  }
}

}  // namespace yoke
