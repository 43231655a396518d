#include "tools/scale/trial.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <system_error>
#include <thread>

#include "base/text.hpp"
#include "slurm/gpus.hpp"
#include "slurm/site.hpp"
#include "tools/scale/spreadsheet.hpp"
#include "topology/bind.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::int64_t fewest_steps = 12;

fs::path fresh_folder(const fs::path& parent, int gpus) {
  auto folder = parent / fmt::format("gpus-{}", gpus);
  for (int again = 2; !fs::create_directory(folder); ++again) {
    folder = parent / fmt::format("gpus-{}.{}", gpus, again);
  }
  return folder;
}

Words yrun_command(const TrialPlan& plan) {
  Words command{installed_file("bin/yrun")};
  command.insert(command.end(), plan.srun_options.begin(), plan.srun_options.end());
  return command;
}

/// Keeps a trial's job step from inheriting the job's numbers of tasks, GPUs and nodes. It asks for
/// the fewest nodes that have enough GPUs.
void fit_into_job(Words& yrun, int gpus, Environment& environment) {
  if (!environment.contains("SLURM_JOB_ID")) return;
  std::erase_if(environment, [](const auto& variable) {
    const auto& name = variable.first;
    return name.starts_with("SLURM_NTASKS") || name.starts_with("SLURM_GPUS_PER_") ||
           name == "SLURM_NPROCS";
  });
  int nodes = 0;
  for (const auto& node : slurm::ask_job_nodes(environment.at("SLURM_JOB_ID"), environment)) {
    if (gpus > 0) ++nodes;
    gpus -= slurm::total(node.gpus);
  }
  // The option goes first, so that the user's own --nodes overrides it.
  if (nodes > 0) yrun.insert(yrun.begin() + 1, fmt::format("--nodes={}", nodes));
}

pid_t start_trial(const Words& command, const Environment& environment, const fs::path& log,
                  const topology::Indexes& cpus) {
  const Descriptor output(open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  const Descriptor input(open("/dev/null", O_RDONLY | O_CLOEXEC));
  const pid_t child = output ? fork() : -1;
  if (child < 0) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot start a trial with " + log.string());
  }
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(input.get(), STDIN_FILENO);
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  topology::bind_cpus(cpus);
  execute(command, environment);
  _exit(127);
}

/// Stops the trial once it has trained for `seconds` after its warm-up. Returns its exit status.
int stop_when_measured(pid_t child, const fs::path& folder, double seconds) {
  int status = 0;
  bool queued = false;
  for (bool stopping = false; waitpid(child, &status, WNOHANG) == 0;
       std::this_thread::sleep_for(300ms)) {
    if (!queued &&
        read_file(folder / "log").value_or("").find("queued and waiting") != std::string::npos) {
      queued = write_all(STDERR_FILENO, "(in Slurm's queue) ");
    }
    if (stopping) continue;
    Words premature;  // The run may be writing a line now, so it is judged when it has ended.
    const auto lines = read_timing(folder, premature);
    const auto warm = std::ranges::find_if(
        lines, [](const Timing& line) { return line.step >= fewest_steps / 2; });
    if (warm == lines.end() || lines.back().step < fewest_steps ||
        lines.back().seconds < warm->seconds + seconds) {
      continue;
    }
    kill(child, SIGTERM);
    stopping = true;
  }
  return exit_code(status);
}

std::string last_error_line(const fs::path& log, int status) {
  auto lines = split(trim(read_file(log).value_or("")), '\n');
  // The last line is rarely the cause, because Slurm then reports the end of the tasks.
  const auto is_ours = [](const std::string& line) {
    const auto name = line.substr(0, line.find(": "));
    return (name == "trainer" || name == "yoke" || name == "yrun") &&
           line.find("warning") == std::string::npos;
  };
  const auto ours = std::find_if(lines.rbegin(), lines.rend(), is_ours);
  if (ours != lines.rend()) return *ours;
  if (lines.empty()) return fmt::format("status {}", status);
  return lines.back();
}

bool was_stopped_under_watch(const fs::path& folder) try {
  const auto summary = read_summary(folder);
  return summary.watched && summary.status == "stopped";
} catch (const std::invalid_argument&) {
  return false;
}

void measure_throughput(Trial& trial) {
  const auto lines = read_timing(trial.folder, trial.warnings);
  if (lines.size() < 2) {
    throw std::invalid_argument(
        fmt::format("it cannot be timed, as {} has under two readable lines",
                    (trial.folder / "timing.jsonl").string()));
  }
  trial.summary = read_summary(trial.folder);
  const auto& last = lines.back();
  const auto middle = std::find_if(lines.rbegin() + 1, lines.rend() - 1,
                                   [&](const Timing& line) { return 2 * line.step <= last.step; });
  trial.images_per_second = (last.samples - middle->samples) / (last.seconds - middle->seconds);
  if (!std::isfinite(trial.images_per_second) || trial.images_per_second <= 0) {
    throw std::invalid_argument("its timing.jsonl shows no progress in the trial's second half");
  }
  if (trial.summary.watched) trial.summary.planned_samples = images_of_a_nominal_run;
  if (!trial.summary.counts_samples) {
    trial.warnings.emplace_back(
        "the script uses no DataLoader, so a rank's optimizer step counts as one image. That is "
        "right only if a rank's batch is the same on any number of GPUs");
  }
  if (trial.summary.planned_samples <= 0) {
    throw std::invalid_argument("its summary.json does not say how long the whole run is");
  }
}

}  // namespace

bool counts_cpu_ranks(const TrialPlan& plan) {
  const auto environment = current_environment();
  auto command = yrun_command(plan);
  command.insert(command.end(), {"--yoke-dry-run", "true"});
  const auto answer = capture(command, environment, 60s);
  const auto planned = answer ? words(answer->out) : Words{};
  return !planned.empty() && std::ranges::count(planned, "srun") == 0 &&
         !slurm::sees_a_gpu(environment);
}

Trial run_trial(const TrialPlan& plan, int gpus) {
  Trial trial{gpus, fresh_folder(plan.folder, gpus)};
  auto environment = current_environment();
  auto command = yrun_command(plan);
  auto cpus = topology::current_cpus();
  if (plan.on_cpus) {
    command.push_back(fmt::format("--ntasks={}", gpus));
    // A rank gets the same number of CPUs in every trial.
    const auto per_rank = std::max<std::size_t>(1, cpus.size() / plan.most_gpus);
    cpus.resize(std::min(cpus.size(), gpus * per_rank));
  } else {
    fit_into_job(command, gpus, environment);
    command.push_back(fmt::format("--gpus={}{}", plan.gpu_type, gpus));
  }
  const std::string folder = fs::absolute(trial.folder);
  if (plan.watched) command.push_back("--yoke-out=" + folder);
  command.insert(command.end(), plan.program.begin(), plan.program.end());
  if (!plan.watched) command.insert(command.end(), {"--out", folder});

  const auto log = trial.folder / "log";
  const int status =
      stop_when_measured(start_trial(command, environment, log, cpus), trial.folder, plan.seconds);
  try {
    // A script may answer the TERM that ends its trial with any status.
    if (status != 0 && status != stopped_with_checkpoint &&
        !was_stopped_under_watch(trial.folder)) {
      throw std::invalid_argument(last_error_line(log, status));
    }
    measure_throughput(trial);
  } catch (const std::invalid_argument& error) {
    trial.failure = error.what();
  }
  return trial;
}

}  // namespace yoke::tools
