#include "runtime/health/stall.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <utility>

#include "base/text.hpp"

namespace yoke::health {
namespace {

/// Returns the kernel's state letter of each of the process's other threads.
std::string thread_states() {
  std::string states;
  std::error_code error;
  const auto own = std::filesystem::read_symlink("/proc/thread-self", error).filename();
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", error)) {
    const auto stat = read_file(thread.path() / "stat").value_or("");
    const auto name_end = stat.rfind(") ");
    if (thread.path().filename() == own || name_end == std::string::npos) continue;
    states += stat.substr(name_end + 2, 1);
  }
  return states;
}

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

double StallObserver::cpu_seconds() {
  return seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

StallObserver::Sample StallObserver::sample() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  double running = 0;
  double queued = 0;
  std::ifstream("/proc/self/schedstat") >> running >> queued;
  return {std::chrono::steady_clock::now(), usage.ru_inblock, queued / 1e9};
}

bool StallObserver::is_held_up(std::chrono::seconds timeout) {
  if (!last_) last_ = sample();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - last_->time;
  if (elapsed.count() < 0.4) return false;
  const auto before = std::exchange(*last_, sample());
  if (last_->blocks_read > before.blocks_read) return true;
  return last_->seconds_queued - before.seconds_queued > elapsed.count() / 2 &&
         cpu_seconds() - cpu_seconds_before_ < static_cast<double>(timeout.count()) / 4;
}

std::string StallObserver::describe(std::chrono::seconds timeout) const {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - since_;
  const double cores = (cpu_seconds() - cpu_seconds_before_) / elapsed.count();
  const auto stalled = fmt::format("has made no progress for {} s", timeout.count());
  // A wait for a GPU may spin too, so use of the CPU does not prove that the work is advancing.
  if (cores > 0.05) {
    return fmt::format(
        "{}, while using {:.0f}% of a CPU. If this work can take so long, raise the timeout",
        stalled, 100 * cores);
  }
  const auto states = thread_states();
  if (states.find('D') != std::string::npos) {
    return stalled + ", and is blocked in the kernel, as by a disk, a file server or a driver";
  }
  return stalled + ", and has hardly used the CPU";
}

}  // namespace yoke::health
