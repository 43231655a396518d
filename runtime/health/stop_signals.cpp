#include "runtime/health/stop_signals.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>

namespace yoke::health {
namespace {

constexpr std::array stop_signals{SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP, SIGPIPE};
std::array<struct sigaction, stop_signals.size()> previous_actions;
std::atomic<int> recorded_signal = 0;

void record_stop_signal(int signal) {
  static std::atomic<std::time_t> first_interrupt = 0;
  recorded_signal = signal;
  if (signal != SIGINT) return;
  // One Ctrl-C may be delivered twice, but not seconds apart. A later one means that the user does
  // not want to wait for a checkpoint.
  std::time_t first = 0;
  if (!first_interrupt.compare_exchange_strong(first, std::time(nullptr)) &&
      std::time(nullptr) > first + 1) {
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
  action.sa_handler = record_stop_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < stop_signals.size(); ++i) {
    sigaction(stop_signals[i], nullptr, &previous_actions[i]);
    // A program that ignores or handles SIGPIPE expects it, and goes on.
    if (stop_signals[i] == SIGPIPE && previous_actions[i].sa_handler != SIG_DFL) continue;
    sigaction(stop_signals[i], &action, nullptr);
  }
  mask_user_signals(SIG_UNBLOCK);
  // A file that is too large is then an error to report, like a full disk.
  (void)std::signal(SIGXFSZ, SIG_IGN);
}

void release_stop_signals() {
  for (std::size_t i = 0; i < stop_signals.size(); ++i) {
    sigaction(stop_signals[i], &previous_actions[i], nullptr);
  }
  recorded_signal = 0;
}

int last_stop_signal() { return recorded_signal; }

}  // namespace yoke::health
