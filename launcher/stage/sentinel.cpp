// The sentinel is a second child of the task's slurmstepd, so the program never sees it. When a job
// step ends in order, slurmstepd kills what is left of it. A sentinel that outlives its parent
// therefore knows that slurmstepd has died. It then:
//
//   1. sends TERM to the task, which Slurm can no longer reach, so that a run saves its checkpoint;
//   2. reports the cause through slurmctld, because the task's output went through slurmstepd;
//   3. cancels the job step, which makes srun give up after the site's KillWait.
//
// It does the last two also if the task has ended and slurmstepd does not collect it.
//
// srun may then exit with 0, as it has heard of no failure. yrun corrects that, and so only yrun
// asks for a sentinel.

#include "launcher/stage/sentinel.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <thread>

#include "base/text.hpp"
#include "launcher/signals.hpp"
#include "slurm/site.hpp"
#include "slurm/step.hpp"

namespace yoke::launcher {
namespace {

using namespace std::chrono_literals;

constexpr int stepd_died = SIGPWR;
constexpr auto time_to_save = 120s;
constexpr int seconds_for_stopped_stepd = 5;
/// A slurmstepd that is not stopped may be running another task's epilog.
constexpr int seconds_for_busy_stepd = 600;

/// Returns what has happened to slurmstepd, or "" once it has collected the task.
std::string watch_stepd(pid_t stepd, pid_t task) {
  sigset_t wake;
  sigemptyset(&wake);
  sigaddset(&wake, stepd_died);
  prctl(PR_SET_PDEATHSIG, stepd_died);
  constexpr timespec second{1, 0};
  for (int uncollected = 0;; sigtimedwait(&wake, nullptr, &second)) {
    const char state = state_of(task);
    if (getppid() != stepd) return "has died";
    if (state == 0) return "";
    if (state != 'Z') continue;
    if (++uncollected > seconds_for_stopped_stepd && state_of(stepd) == 'T') return "is stopped";
    if (uncollected > seconds_for_busy_stepd) {
      return fmt::format("has not collected an ended task for {} s", seconds_for_busy_stepd);
    }
  }
}

void end_task(pid_t task) {
  auto processes = descendants(task);
  processes.push_back(task);
  for (const int signal : {SIGTERM, SIGCONT}) {
    for (const pid_t pid : processes) kill(pid, signal);
  }
  for (auto waited = 0ms; !processes.empty() && waited < time_to_save; waited += 50ms) {
    std::this_thread::sleep_for(50ms);
    std::erase_if(processes, [](pid_t pid) { return !parent_of(pid); });
  }
  for (const pid_t pid : processes) kill(pid, SIGKILL);
}

/// Runs one of Slurm's commands, and tries again for some minutes if slurmctld does not answer.
void tell_controller(const Words& command, const Environment& environment) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    const auto answer = capture(command, environment, 30s);
    if (answer && (answer->status == 0 || answer->err.find("Invalid job") != std::string::npos)) {
      return;
    }
    std::this_thread::sleep_for(5s);
  }
}

/// slurmstepd waits until the task's streams are closed, so the sentinel must not hold them.
void close_inherited_files() {
  for (const int fd : open_files()) close(fd);
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) open("/dev/null", O_RDWR);
}

void run_sentinel(pid_t stepd, pid_t task, const Environment& environment) {
  prctl(PR_SET_NAME, "yoke-sentinel");
  close_inherited_files();
  const auto fault = watch_stepd(stepd, task);
  if (fault.empty()) return;
  end_task(task);
  const auto step = slurm::step_name(environment);
  if (value_of(environment, "SLURM_LOCALID") == "0") {
    capture({"scontrol", "notify", value_of(environment, "SLURM_JOB_ID"),
             fmt::format("yoke: the slurmstepd of job step {} on {} {}, so the job step is ended",
                         step, slurm::node_name(environment), fault)},
            environment, 30s);
  }
  tell_controller({"scancel", step}, slurm::for_scancel(environment));
}

}  // namespace

void start_sentinel(const Environment& environment) {
  const pid_t stepd = getppid();
  const pid_t task = getpid();
  if (!is_slurmstepd(stepd)) return;
  // Signals to the job step are meant for its ranks.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0) == 0) {
    run_sentinel(stepd, task, environment);
    _exit(0);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace yoke::launcher
