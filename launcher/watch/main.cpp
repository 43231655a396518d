// yoke-watch [SETTING...] PROCESS
//
// The watch names the rank that fails, hangs or lags in a program that is not built on yoke:
//
//   hook          a thread in the rank's Python, which samples its stack and collectives (python/)
//   keeper        the parent of a rank, which is this program (keeper.cpp)
//   watcher       one for each node, forked by the keeper of local rank 0 (watcher.cpp). It hears
//                 the node's keepers and hooks (local_ranks.cpp), and joins a tree (tree.cpp)
//   coordinator   a part of node 0's watcher, which decides and speaks (coordinator.cpp)
//
// If any part fails, the watch is dismissed with one warning, and each keeper only waits for its
// rank. slurm::fork_keeper() starts this program, with all signals blocked.

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/text.hpp"
#include "launcher/watch/keeper.hpp"
#include "launcher/watch/watcher.hpp"

namespace yoke::watch {
namespace {

/// Whoever waits for the end of one of the rank's streams must not wait for the keeper.
void release_inherited_files() {
  for (const int fd : open_files()) {
    if (fd != STDERR_FILENO) close(fd);
  }
  for (int fd = 0; fd < STDERR_FILENO; ++fd) open("/dev/null", O_RDWR);
}

/// The watch stops with the ranks on Ctrl-Z, or it would take them for frozen.
void allow_suspension() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

pid_t fork_watcher(const Place& place) {
  const pid_t watcher = fork();
  if (watcher != 0) return std::max(watcher, 0);
  prctl(PR_SET_NAME, "yoke-watcher");
  run_watcher(place);
  _exit(0);
}

}  // namespace
}  // namespace yoke::watch

int main(int argc, char** argv) {
  using namespace yoke;
  program_invocation_short_name = const_cast<char*>("yoke");
  const auto rank = to_count(argv[argc - 1]);
  if (!rank) {
    say("yoke-watch is started by yrun; use that");
    return 2;
  }
  try {
    watch::release_inherited_files();
    watch::allow_suspension();
    const auto place = watch::read_place(slurm::parse_settings({argv + 1, argv + argc - 1}),
                                         current_environment());
    watch::keep(place, *rank, place.local_rank == 0 ? watch::fork_watcher(place) : 0);
  } catch (const std::exception& error) {
    say(fmt::format("warning: the job step is not watched: {}", error.what()));
  }
  int status = 0;
  if (waitpid(*rank, &status, 0) < 0) return 1;
  watch::exit_like(status);
}
