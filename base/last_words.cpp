#include "base/last_words.hpp"

#include <poll.h>

#include <atomic>
#include <chrono>
#include <csignal>

#include "base/process.hpp"

namespace yoke {
namespace {

using namespace std::chrono_literals;

/// Ends the process with `status` if TERM comes before the deadline.
void exit_if_terminated_within(std::chrono::milliseconds deadline, int status) {
  // A handler is needed because the signal may go to any thread.
  static std::atomic<int> exit_status;
  exit_status = status;
  (void)std::signal(SIGTERM, [](int /*signal*/) { _exit(exit_status); });
  while (poll(nullptr, 0, static_cast<int>(deadline.count())) != 0 && errno == EINTR) continue;
}

}  // namespace

int report_once(const std::exception& error, Speaker speaker) {
  const int status = status_for(error);
  if (speaker != Speaker::chosen) {
    exit_if_terminated_within(speaker == Speaker::first_of_node ? 8s : 16s, status);
  }
  say(error.what());
  return status;
}

}  // namespace yoke
