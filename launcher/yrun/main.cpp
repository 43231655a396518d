#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "base/random.hpp"
#include "base/text.hpp"
#include "launcher/yrun/attempt.hpp"
#include "launcher/yrun/command.hpp"
#include "launcher/yrun/lost_nodes.hpp"
#include "slurm/container.hpp"
#include "slurm/per_node.hpp"
#include "slurm/program.hpp"
#include "slurm/stale.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"

namespace yoke::launcher {
namespace {

constexpr auto usage = R"(Usage: yrun [srun options] [--yoke-OPTION...] PROGRAM [ARGUMENT...]

Runs PROGRAM once on each GPU, bound to the cores and memory next to it. Each rank gets RANK,
WORLD_SIZE, MASTER_ADDR and the rest of torchrun's variables. yrun takes all of srun's options;
see srun --help. torchrun and accelerate launch run once on each node, and are told of the others.

  yrun --gres=gpu:4 trainer
  yrun -N2 --gres=gpu:4 python train.py
  yrun -N2 --gres=gpu:4 accelerate launch train.py

  --yoke-dry-run           print the command that would run
  --yoke-local             start the ranks on this machine; the default where there is no Slurm.
                           -n N sets their number, which is otherwise one for each GPU
  --yoke-ranks-per-gpu=K   run K ranks on each GPU
  --yoke-gpus-per-rank=K   give each rank K neighbouring GPUs, listed in YOKE_DEVICES, and their
                           cores. With K=all, each node has one rank
  --yoke-max-restarts=N    restart the job step up to N times after a rank fails
  --yoke-min-nodes=N       inside a job, start the job step again without a node that is lost,
                           for as long as N nodes remain
  --yoke-stop-timeout=S    kill a job step that is still saving S seconds after TERM, INT or HUP
                           (default 600)
  --yoke-tf-config         also export TF_CONFIG
  --yoke-verbose           print each rank's placement

A program that is not built on yoke is watched, to name the rank that fails, hangs or lags:

  --yoke-watch=on|off      watch the program (default on)
  --yoke-stall=S           report a rank that has held up the others for S seconds (default 60)
  --yoke-timeout=S         also end the job step, after S seconds; by default it is never ended
  --yoke-out=DIR           keep the stacks, timings and summary there, for yoke report
)";

/// With --yoke-min-nodes, a rank whose heartbeats cease for this many seconds counts as lost.
constexpr auto seconds_of_silence = "10";

bool slurm_is_available(const std::optional<std::string>& srun, const Invocation& invocation,
                        const Environment& environment) {
  if (!srun) return false;
  for (const char* name : {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID"}) {
    if (environment.contains(name)) return true;
  }
  const auto prefix = std::filesystem::canonical(*srun).parent_path().parent_path();
  for (const auto& folder : Words{"/etc/slurm", "/run/slurm/conf", prefix / "etc"}) {
    if (access((folder + "/slurm.conf").c_str(), F_OK) == 0) return true;
  }
  // Slurm may be installed but unused, or may keep its configuration elsewhere. The difference
  // matters only if the command asks for a resource.
  const auto& options = invocation.srun.options;
  if (std::all_of(options.begin(), options.end(),
                  [](auto& o) { return o.name == "ntasks" || o.name == "label"; })) {
    return false;
  }
  const auto answer = capture({"scontrol", "ping"}, environment, std::chrono::seconds(10));
  return answer && !answer->out.empty();
}

bool has_plugin(const std::string& srun, const Environment& environment) {
  const auto help = capture({srun, "--help"}, environment, std::chrono::seconds(10));
  return help && help->out.find("--yoke") != std::string::npos;
}

[[noreturn]] void exec_command(const Words& command, const Environment& environment) {
  say(fmt::format("cannot run {}: {}", command.front(),
                  std::strerror(execute(command, environment))));
  _exit(1);
}

Stop way_to_stop(const Launch& launch, const Environment& environment) {
  if (launch.settings.local) return Stop::as_it_comes;
  if (launch.settings.watch) return Stop::by_keepers;
  return slurm::built_on_yoke(launch.program.front(), environment) ? Stop::by_usr1
                                                                   : Stop::as_it_comes;
}

/// Says how the job step goes on without a node. Returns false if too few are left.
bool announce_loss(const std::string& node, int nodes, int min_nodes) {
  if (nodes < min_nodes) {
    say(fmt::format("node {} is lost, which leaves {} for --yoke-min-nodes={}", node,
                    counted(nodes, "node"), min_nodes));
    return false;
  }
  say(fmt::format("node {} is lost; the job step starts again without it, on {}", node,
                  counted(nodes, "node")));
  return true;
}

/// Runs the command as a child. It restarts it after a failure, and without a node that is lost.
int run_with_restarts(const Invocation& invocation, Launch launch, const slurm::Site& site,
                      std::optional<NodePool> pool, const std::string& stage,
                      Environment environment) {
  const AttemptOptions options{!launch.settings.local, way_to_stop(launch, environment),
                               std::chrono::seconds(launch.settings.stop_timeout),
                               pool.has_value()};
  const Signals signals;
  if (pool) environment.emplace(slurm::silence_variable, seconds_of_silence);
  for (int restart = 0, crashes = 0;; ++restart) {
    launch.settings.sentinel = options.under_slurm;
    if (launch.settings.watch) environment[slurm::watch_key_variable] = slurm::new_watch_key();
    if (launch.settings.pyxis) {
      const slurm::StageSettings own{.restart = restart,
                                     .stop_timeout = launch.settings.stop_timeout};
      environment[slurm::yrun_settings_variable] = join(slurm::to_words(own), " ");
    }
    const auto [status, interrupted, abandoned, lost] = run_attempt(
        signals, options, [&] { exec_command(command_of(launch, stage, restart), environment); });
    if (!is_crash(status) || interrupted) return status;
    const bool has_lost_one = pool && lost && pool->lose(*lost);
    if (has_lost_one) {
      if (!announce_loss(*lost, pool->nodes_for_step(), invocation.min_nodes)) return status;
      launch = launch_with_slurm(pool->next_invocation(), environment, site);
    } else if (crashes++ == invocation.max_restarts) {
      return status;
    } else {
      say(fmt::format("the job step failed with {}; restart {} of {}", status, crashes,
                      invocation.max_restarts));
    }
    // An abandoned job step keeps its CPUs and GPUs until the job ends.
    if ((abandoned || has_lost_one) && environment.contains("SLURM_JOB_ID")) {
      launch.before_stage.emplace_back("--overlap");
    }
  }
}

int run(const Words& arguments) {
  auto environment = current_environment();
  const auto srun = find_program("srun", environment);
  const bool local = !srun || std::count(arguments.begin(), arguments.end(), "--yoke-local") > 0;
  auto invocation = parse_invocation(arguments, environment, [&](const std::string& word) -> bool {
    if (local) throw std::invalid_argument(fmt::format("unknown option {}; see yrun --help", word));
    return slurm::ask_srun(*srun, environment)(word);
  });
  const auto& command = invocation.srun;
  if (command.find("help") || command.find("version")) {
    fmt::print("{}", command.find("help") ? usage : "yoke " YOKE_VERSION "\n");
    return 0;
  }
  if (command.program.empty()) {
    const auto asks = [](auto& option) {
      return option.name == "usage" || option.value == "list" || option.value == "help";
    };
    if (local || std::none_of(command.options.begin(), command.options.end(), asks)) {
      throw std::invalid_argument("no program given; try: yrun --gres=gpu:2 trainer");
    }
    Words question{"srun"};
    question.insert(question.end(), arguments.begin(), arguments.end());
    exec_command(question, environment);
  }

  if (slurm::whereabouts(environment) == slurm::Where::task &&
      slurm::read_task(environment).size > 1 && !invocation.settings.local) {
    if (slurm::read_task(environment).id != 0) return 0;
    throw std::invalid_argument(
        "srun has started yrun once for each task; type yrun in place of srun");
  }
  invocation.settings.terminal = isatty(STDOUT_FILENO) != 0;
  const auto stage = installed_file(slurm::stage_program).string();
  invocation.settings.pyxis = !local && slurm::uses_pyxis(command, environment) &&
                              !slurm::is_mounted(stage, command, environment) &&
                              has_plugin(*srun, environment);
  const auto warnings = slurm::settle_launcher(invocation.settings, command.program, environment);
  for (const auto& warning : warnings) {
    if (!invocation.settings.pyxis) say("warning: " + warning);  // The plugin would repeat it.
  }
  slurm::settle_watch(invocation.settings, command, environment);
  Launch launch;
  Words stale;
  slurm::Site site;
  if (invocation.settings.local || !slurm_is_available(srun, invocation, environment)) {
    launch = launch_locally(invocation);
  } else {
    stale = slurm::stale_variables(environment);
    site = slurm::ask_site(*srun, command, environment, stale);
    environment = slurm::without(environment, stale);
    launch = launch_with_slurm(invocation, environment, site);
    if (launch.staged) environment[slurm::secret_variable] = random_hex(16);
  }
  std::optional<NodePool> pool;
  if (invocation.min_nodes > 0) pool.emplace(invocation, environment);
  for (const auto& note : launch.notes) say(note);

  if (invocation.dry_run) {
    if (!stale.empty()) fmt::print("env -u {} ", join(stale, " -u "));
    fmt::print("{}\n", shell_quoted(command_of(launch, stage, 0)));
    return 0;
  }
  const bool may_restart = invocation.max_restarts > 0 || pool;
  if (way_to_stop(launch, environment) == Stop::as_it_comes && !may_restart) {
    exec_command(command_of(launch, stage, 0), environment);
  }
  // Each attempt is a separate job, so the attempts need a shared id to find the same run folder.
  if (invocation.max_restarts > 0 && !environment.contains("SLURM_JOB_ID")) {
    environment.emplace("YOKE_RUN_ID", fmt::format("{}-{}", std::time(nullptr), getpid()));
  }
  return run_with_restarts(invocation, launch, site, pool, stage, environment);
}

}  // namespace
}  // namespace yoke::launcher

int main(int argc, char** argv) {
  yoke::reserve_standard_streams();
  try {
    const int status = yoke::launcher::run({argv + 1, argv + argc});
    yoke::flush_standard_output();
    return status;
  } catch (const std::exception& error) {
    yoke::say(error.what());
    return yoke::status_for(error);
  }
}
