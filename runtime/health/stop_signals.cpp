#include "runtime/health/stop_signals.hpp"

#include <pthread.h>

#include <atomic>
#include <csignal>

namespace yoke::health {
namespace {

std::atomic<int> noted = 0;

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
  action.sa_handler = [](int signal) { noted = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP}) sigaction(signal, &action, nullptr);
  mask_user_signals(SIG_UNBLOCK);
  (void)std::signal(SIGXFSZ, SIG_IGN);  // a file that is too large is an error to report, like a full disk
}

int last_stop_signal() { return noted; }

}  // namespace yoke::health
