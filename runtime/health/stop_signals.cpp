#include "runtime/health/stop_signals.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

namespace yoke::health {
namespace {

constexpr std::array stop_signals{SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP};
std::array<struct sigaction, stop_signals.size()> actions_before;
std::atomic<int> noted = 0;

void note(int signal) {
  static std::atomic<std::time_t> first_interrupt = 0;
  noted = signal;
  if (signal != SIGINT) return;
  // One Ctrl-C may arrive twice, but not seconds apart. Then the user does not want to wait.
  std::time_t first = 0;
  if (!first_interrupt.compare_exchange_strong(first, std::time(nullptr)) && std::time(nullptr) > first + 1) {
    _exit(128 + SIGINT);
  }
}

void mask_user_signals(int how) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR1);
  sigaddset(&set, SIGUSR2);
  pthread_sigmask(how, &set, nullptr);
}

}  // namespace

void defer_stop_signals() { mask_user_signals(SIG_BLOCK); }

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < stop_signals.size(); ++i) sigaction(stop_signals[i], &action, &actions_before[i]);
  mask_user_signals(SIG_UNBLOCK);
  (void)std::signal(SIGXFSZ, SIG_IGN);  // a file that is too large is an error to report, like a full disk
}

void release_stop_signals() {
  for (std::size_t i = 0; i < stop_signals.size(); ++i) sigaction(stop_signals[i], &actions_before[i], nullptr);
  noted = 0;
}

int last_stop_signal() { return noted; }

}  // namespace yoke::health
