// The ways into a world: join_world(), run() and join_from_interpreter(). A process that is not yet
// a rank replaces itself with yoke-stage, which starts the same command once for each rank. A rank
// meets the others and connects. An exception that nothing catches ends the job step through
// conclude(): run() catches it, and join_world() gets it from std::terminate, so there the stack is
// not unwound.

#include <fmt/format.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "base/text.hpp"
#include "runtime/bootstrap/interpreter.hpp"
#include "runtime/bootstrap/joined_world.hpp"
#include "runtime/health/stop_signals.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"

namespace yoke {
namespace {

using bootstrap::JoinedWorld;

/// Each copy that another launcher started would take every GPU, and train alone.
void refuse_other_launchers(const Environment& environment) {
  struct Launcher {
    const char *name, *size, *rank;
  };
  const bool in_task = slurm::whereabouts(environment) == slurm::Where::task;
  for (const auto& [name, size, rank] :
       {Launcher{"torchrun", "TORCHELASTIC_RUN_ID", "RANK"},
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
  if (arguments.empty()) {
    throw std::runtime_error("cannot read this program's command line; mount /proc");
  }
  Words command{installed_file(slurm::stage_program), "--"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  // The program keeps the name by which it was started, unless that now leads elsewhere.
  std::error_code error;
  const auto found = find_program(arguments.front(), environment);
  if (!found || !std::filesystem::equivalent(*found, "/proc/self/exe", error)) {
    command[2] = std::filesystem::read_symlink("/proc/self/exe");
  }
  throw std::runtime_error(fmt::format("cannot run {}: {}", command.front(),
                                       std::strerror(execute(command, environment))));
}

bool is_placed(const Environment& environment) {
  return value_of(environment, slurm::placed_variable) == slurm::step_name(environment);
}

/// Places a process as the only rank, and warns if it seems meant for more.
void make_only_rank(Environment& environment, const bootstrap::Interpreter& interpreter) {
  refuse_other_launchers(environment);
  const auto nodes = to_count(value_of(environment, "SLURM_JOB_NUM_NODES")).value_or(1);
  if (slurm::whereabouts(environment) == slurm::Where::outside && slurm::descends_from_launcher()) {
    say(slurm::cleaned_environment_warning);
  } else if (nodes > 1 || interpreter.visible_gpus > 1) {
    say(fmt::format(
        "warning: this process trains alone. For a rank on each GPU{}, start it with yrun",
        nodes > 1 ? " of the job's nodes" : ""));
  }
  for (const char* name : {"YOKE_DEVICE", "YOKE_GPU", "YOKE_GPU_UUID"}) environment.erase(name);
  if (interpreter.visible_gpus > 0) environment["YOKE_DEVICE"] = "0";
  environment["RANK"] = environment["GROUP_RANK"] = "0";
  environment["WORLD_SIZE"] = "1";
  environment[slurm::placed_variable] = slurm::step_name(environment);
}

/// Returns only in a rank, which has met the others and has yet to connect().
std::unique_ptr<JoinedWorld> become_rank(const WorldOptions& options,
                                         const Environment& environment, const char* for_cpus) {
  health::defer_stop_signals();
  slurm::dismiss_watch(environment);
  if (!is_placed(environment)) hand_over(environment);
  auto started = bootstrap::start_rank(options, environment, for_cpus);
  slurm::dismiss_watch(environment);  // The watcher may not have been listening before.
  return std::make_unique<JoinedWorld>(std::move(started), options.timeout);
}

/// Handles an exception that nothing has caught. For a stop in good order, it returns the exit
/// status. Otherwise the monitor names this rank and ends the job step.
int conclude(std::unique_ptr<JoinedWorld> world, const std::exception_ptr& thrown) {
  std::cout.flush();
  (void)std::fflush(nullptr);
  try {
    std::rethrow_exception(thrown);
  } catch (const Stopped& stopped) {
    return stopped.status;
  } catch (const std::exception& error) {
    if (world) {
      world->fail(error.what(), dynamic_cast<const CommunicationError*>(&error) != nullptr);
    }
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
  if (wanted == "cpu") return Device::cpu;
  if (wanted == "cuda") return Device::cuda;
  throw std::invalid_argument(
      fmt::format("YOKE_COMPUTE takes auto, cuda or cpu, not '{}'", wanted));
}

/// Gives the stop signals their usual effect again, also one that came during start-up.
void end_start_up(World& world) {
  const int signal = world.stop_signal();
  world.supervise(false);
  if (signal != 0) (void)std::raise(signal);
}

/// Holds the world of join_world(). It is never destroyed, as exit() must not wait for other ranks.
std::unique_ptr<JoinedWorld>& joined() {
  static auto* world = new std::unique_ptr<JoinedWorld>;
  return *world;
}

std::terminate_handler terminate_before = nullptr;

[[noreturn]] void on_terminate() {
  if (!std::current_exception()) {
    terminate_before();
    std::abort();
  }
  if (joined()) joined()->skip_unwinding();
  const int status = conclude(std::move(joined()), std::current_exception());
  _exit(status);
}

void leave(World* /*world*/) {
  if (std::uncaught_exceptions() == 0) return joined().reset();
  // The program is on its way to a handler of its own. To wait for the others would end it before
  // that has spoken; and the libraries' destructors must not run beside the world's threads.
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
  if (terminate_before != nullptr) {
    throw std::logic_error("join_world() was called twice; pass the first result on");
  }
  terminate_before = std::set_terminate(on_terminate);
  try {
    auto settled = options;
    if (settled.device == Device::automatic) settled.device = device_from_environment();
    joined() = become_rank(settled, current_environment(), "set YOKE_COMPUTE=cpu");
    joined()->connect();
    end_start_up(*joined());
  } catch (...) {
    on_terminate();
  }
  return {joined().get(), leave};
}

std::unique_ptr<World> bootstrap::join_from_interpreter(WorldOptions options,
                                                        const Interpreter& interpreter) {
  if (options.device == Device::automatic) options.device = device_from_environment();
  auto environment = current_environment();
  if (!interpreter.watch_socket.empty()) {
    environment[slurm::watch_socket_variable] = interpreter.watch_socket;
  }
  // torchrun's workers inherit the placement of a torchrun that yrun has started.
  if (environment.contains("TORCHELASTIC_RUN_ID")) refuse_other_launchers(environment);
  const bool can_hand_over =
      slurm::whereabouts(environment) == slurm::Where::task && !interpreter.interactive;
  if (!is_placed(environment) && !can_hand_over) make_only_rank(environment, interpreter);
  auto world = become_rank(options, environment, "set YOKE_COMPUTE=cpu");
  try {
    world->connect();
  } catch (const std::exception& error) {
    world->fail(error.what(), dynamic_cast<const CommunicationError*>(&error) != nullptr);
  }
  end_start_up(*world);
  return world;
}

void bootstrap::fail_rank(World& world, const std::string& what, bool may_be_an_echo) {
  dynamic_cast<JoinedWorld&>(world).fail(what, may_be_an_echo);
}

int run(const WorldOptions& options, const std::function<int(World&)>& body) {
  std::unique_ptr<JoinedWorld> world;
  try {
    world = become_rank(options, current_environment(), "use --device cpu");
    world->connect();
    const int status = body(*world);
    (void)std::fflush(nullptr);
    return status;
  } catch (...) {
    return conclude(std::move(world), std::current_exception());
  }
}

}  // namespace yoke
