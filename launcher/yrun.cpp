#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "launcher/signals.hpp"
#include "launcher/yrun_command.hpp"
#include "slurm/program.hpp"
#include "slurm/stale.hpp"
#include "slurm/step.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

constexpr auto usage = R"(Usage: yrun [srun options] [--yoke-OPTION...] PROGRAM [ARGUMENT...]

Runs PROGRAM once on each GPU, bound to the cores and memory next to it, with RANK, WORLD_SIZE, MASTER_ADDR and the
rest of torchrun's variables set. It takes all of srun's options; see srun --help.

  yrun --gres=gpu:4 trainer
  yrun -N2 --gres=gpu:4 python train.py

  --yoke-dry-run           print the command that would run
  --yoke-local             start the ranks on this machine; the default where there is no Slurm.
                           -n N sets their number, else there is one for each GPU
  --yoke-ranks-per-gpu=K   K ranks share each GPU
  --yoke-max-restarts=N    start the step again, up to N times, after a rank fails
  --yoke-tf-config         also export TF_CONFIG
  --yoke-verbose           print each rank's placement
)";

bool slurm_is_here(const std::optional<std::string>& srun, const Invocation& invocation,
                   const Environment& environment) {
  if (!srun) return false;
  for (const char* name : {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JOB_ID"}) {
    if (environment.contains(name)) return true;
  }
  const auto prefix = std::filesystem::canonical(*srun).parent_path().parent_path();
  for (const auto& folder : Words{"/etc/slurm", "/run/slurm/conf", prefix / "etc"}) {
    if (access((folder + "/slurm.conf").c_str(), F_OK) == 0) return true;
  }
  // Slurm may only be installed, or may keep its configuration elsewhere. That matters once a resource is asked for.
  const auto& options = invocation.srun.options;
  if (std::all_of(options.begin(), options.end(), [](auto& o) { return o.name == "ntasks" || o.name == "label"; })) {
    return false;
  }
  const auto answer = capture({"scontrol", "ping"}, environment, std::chrono::seconds(10));
  return answer && !answer->out.empty();
}

[[noreturn]] void become(const Words& command, const Environment& environment) {
  say(fmt::format("cannot run {}: {}", command.front(), std::strerror(execute(command, environment))));
  _exit(1);
}

/// Stays to start the step again, and to soften signals: srun kills its tasks on TERM or HUP, and holds INT back.
int attend(const Launch& launch, const std::string& stage, const Environment& environment, int max_restarts,
           bool soften) {
  const Signals signals;
  bool interrupted = false;
  for (int restart = 0;; ++restart) {
    const pid_t child = signals.fork_child(launch.settings.local ? SIGKILL : SIGTERM);
    const bool own_group = soften && isatty(STDIN_FILENO) == 0;  // so that a signal to the group is softened too
    if (child == 0 && own_group) setpgid(0, 0);
    if (child == 0) become(command_of(launch, stage, restart), environment);
    const int status = signals.wait_for(child, [&](const signalfd_siginfo& signal) {
      const auto number = static_cast<int>(signal.ssi_signo);
      interrupted = true;
      if (soften && (number == SIGTERM || number == SIGHUP || number == SIGINT)) {
        kill(child, SIGUSR1);
      } else if (own_group || !reached_children(signal)) {
        kill(child, number);
      }
    });
    // Bad input stays bad.
    const bool final = status == 0 || status == 2 || status == stopped_with_checkpoint;
    if (final || interrupted || restart == max_restarts) return status;
    say(fmt::format("the step failed with {}; restart {} of {}", status, restart + 1, max_restarts));
  }
}

int run(const Words& arguments) {
  auto environment = current_environment();
  const auto srun = find_program("srun", environment);
  const bool local = !srun || std::count(arguments.begin(), arguments.end(), "--yoke-local") > 0;
  auto invocation = parse_invocation(arguments, [&](const std::string& word) -> bool {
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
    become(question, environment);
  }

  if (slurm::whereabouts(environment) == slurm::Where::task && slurm::read_task(environment).size > 1 &&
      !invocation.settings.local) {
    if (slurm::read_task(environment).id != 0) return 0;
    throw std::invalid_argument("srun has started yrun once for each task; type yrun in place of srun");
  }
  invocation.settings.terminal = isatty(STDOUT_FILENO) != 0;
  Launch launch;
  Words stale;
  if (invocation.settings.local || !slurm_is_here(srun, invocation, environment)) {
    launch = launch_locally(invocation);
  } else {
    stale = slurm::stale_variables(environment);
    const auto site = slurm::ask_site(*srun, command, environment, stale);
    environment = slurm::without(environment, stale);
    launch = launch_with_slurm(invocation, environment, site);
  }
  for (const auto& note : launch.notes) say(note);

  const auto stage = installed_file(slurm::stage_program).string();
  if (invocation.dry_run) {
    fmt::print("{}{}\n", stale.empty() ? "" : "env -u " + join(stale, " -u ") + ' ',
               shell_quoted(command_of(launch, stage, 0)));
    return 0;
  }
  const bool soften =
      !launch.settings.local && slurm::built_on_yoke(find_program(command.program.front(), environment).value_or(""));
  if (!soften && invocation.max_restarts == 0) become(command_of(launch, stage, 0), environment);
  // Each attempt is a job of its own, and they must find one run folder.
  if (invocation.max_restarts > 0 && !environment.contains("SLURM_JOB_ID")) {
    environment.emplace("YOKE_RUN_ID", fmt::format("{}-{}", std::time(nullptr), getpid()));
  }
  return attend(launch, stage, environment, invocation.max_restarts, soften);
}

}  // namespace
}  // namespace yoke::launcher

int main(int argc, char** argv) {
  try {
    return yoke::launcher::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    yoke::say(error.what());
    return yoke::status_for(error);
  }
}
