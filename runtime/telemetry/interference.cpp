// A process cannot see a signal or a freezer stop it, but it can see the clock jump. The thread
// ticks twenty times a second, and a long gap between two ticks is a suspension.
//
// Now and then it also reads how long each thread has waited in a run queue, and how busy the
// process's CPUs have been. Every thread counts, because an OpenMP team waits for its slowest
// member. A kernel that does not keep these counters shows no contention.

#include "runtime/telemetry/interference.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <fstream>
#include <utility>

#include "base/text.hpp"

namespace yoke::telemetry {
namespace {

constexpr std::chrono::duration<double> tick_period(0.05);
constexpr double shortest_suspension = 0.5;

/// Returns the seconds for which any process has run on these CPUs.
double busy_seconds(const std::vector<int>& cpus) {
  std::ifstream stat("/proc/stat");
  double ticks = 0;
  std::string name;
  for (std::string rest; stat >> name && name.starts_with("cpu"); std::getline(stat, rest)) {
    double user = 0;
    double nice = 0;
    double system = 0;
    stat >> user >> nice >> system;
    if (std::ranges::count(cpus, to_count(name.substr(3)).value_or(-1)) > 0) {
      ticks += user + nice + system;
    }
  }
  return ticks / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace

double seconds_queued(const std::filesystem::path& thread) {
  double running = 0;
  double queued = 0;
  std::ifstream(thread / "schedstat") >> running >> queued;
  return queued / 1e9;
}

InterferenceWatch::InterferenceWatch(std::vector<int> cpus)
    : cpus_(std::move(cpus)), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

Interference InterferenceWatch::totals() {
  const std::lock_guard lock(mutex_);
  // After a suspension, this thread may be the first to run.
  tick(caller_queued_);
  taken_.insert(taken_.end(), suspensions_.begin(), suspensions_.end());
  suspensions_.clear();
  return totals_;
}

double InterferenceWatch::suspended_between(double begin, double end) const {
  double seconds = 0;
  for (auto gap = taken_.rbegin(); gap != taken_.rend() && gap->end > begin; ++gap) {
    seconds += std::max(0.0, std::min(end, gap->end) - std::max(begin, gap->begin));
  }
  return seconds;
}

/// `queued_before` is the calling thread's run-queue delay at its last tick.
void InterferenceWatch::tick(double& queued_before) {
  const double queued = seconds_queued();
  const double now = seconds_now();
  const double before = std::exchange(ticked_, now);
  totals_.seconds = now - started_;
  // A thread that waited in a run queue was kept from its core, and not suspended.
  const double gap = now - before - (queued - std::exchange(queued_before, queued));
  if (gap < shortest_suspension) return;
  suspensions_.push_back({before, before + gap});
  totals_.suspended += gap;
}

InterferenceWatch::Counters InterferenceWatch::read_counters() const {
  Counters counters{
      seconds_now(), static_cast<double>(std::clock()) / CLOCKS_PER_SEC, busy_seconds(cpus_), {}};
  std::error_code error;
  for (std::filesystem::directory_iterator thread("/proc/self/task", error), end; thread != end;
       thread.increment(error)) {
    counters.queued[thread->path()] = seconds_queued(thread->path());
  }
  return counters;
}

void InterferenceWatch::add(const Counters& before, const Counters& now, double suspended) {
  double longest = 0;
  for (const auto& [thread, queued] : now.queued) {
    const auto earlier = before.queued.find(thread);
    if (earlier == before.queued.end()) continue;
    const double waited = std::max(0.0, queued - earlier->second);
    longest = std::max(longest, waited);
    totals_.all_threads_queued += waited;
  }
  totals_.queued += longest;
  totals_.sampled += std::max(0.0, now.time - before.time - suspended);
  // What ran on the CPUs during a suspension took nothing from this process.
  if (suspended > 0) return;
  totals_.foreign_cpu += (now.busy_cpus - before.busy_cpus) - (now.own_cpu - before.own_cpu);
}

void InterferenceWatch::watch(const std::stop_token& stop) {
  auto last = read_counters();
  double suspended = 0;
  double queued = seconds_queued();
  std::condition_variable_any never;
  std::unique_lock lock(mutex_);
  while (!never.wait_for(lock, stop, tick_period, [&] { return stop.stop_requested(); })) {
    tick(queued);
    // The counters take a while to read on a large node, so a long run reads them less often.
    if (ticked_ - last.time < std::clamp(totals_.seconds / 10, 0.2, 5.0)) continue;
    lock.unlock();
    auto now = read_counters();
    lock.lock();
    add(last, now, totals_.suspended - suspended);
    suspended = totals_.suspended;
    last = std::move(now);
  }
}

}  // namespace yoke::telemetry
