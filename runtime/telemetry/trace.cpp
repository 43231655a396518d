#include "runtime/telemetry/trace.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cmath>
#include <cstring>

namespace yoke::telemetry {
namespace {

/// This many events take about 100 MB, which a browser can still open.
constexpr std::int64_t max_trace_events = 1'000'000;
constexpr std::string_view trace_ending = "\n]}\n";
constexpr std::array phase_names{"data",   "compute",    "communication", "update",
                                 "saving", "validation", "communication", "waiting"};

}  // namespace

Trace::Trace(World& world, const std::filesystem::path& folder, std::int64_t step)
    : world_(world), path_(folder / "trace.json"), origin_(seconds_now()) {
  if (world.rank() != 0) return;
  std::error_code absent;
  std::filesystem::rename(path_, folder / fmt::format("trace-before-step-{}.json", step + 1),
                          absent);
  file_.open(path_, std::ios::binary);
  std::string start = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (int rank = 0; rank < world.size(); ++rank) {
    const nlohmann::json name = fmt::format("rank {}: {}", rank, describe(world.members()[rank]));
    start += fmt::format(
        "{}\n"
        R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})",
        rank == 0 ? "" : ",", rank + 1,
        name.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  append(start);
}

/// Collective. Returns what to add to this rank's clock to get the time since rank 0 began the
/// trace. Rank 0 reads its clock after every rank has entered the barrier, and before any has
/// received the broadcast. So the error is at most half of the shortest such round.
double Trace::clock_offset() const {
  double offset = 0;
  double shortest = INFINITY;
  for (int round = 0; round < 5; ++round) {
    const double before = seconds_now();
    world_.host().barrier();
    double rank_0_time = seconds_now() - origin_;
    world_.host().broadcast(&rank_0_time, sizeof rank_0_time, 0, nullptr);
    if (const double after = seconds_now(); after - before < shortest) {
      shortest = after - before;
      offset = rank_0_time - (before + after) / 2;
    }
  }
  return world_.rank() == 0 ? -origin_ : offset;
}

void Trace::add(std::span<const Span> spans, std::int64_t step,
                std::span<const double> communication) {
  if (events_ >= max_trace_events) return;
  const double offset = clock_offset();  // measured each time, because clocks drift
  std::string events;
  std::size_t done = 0;
  const auto write = [&](const char* name, double begin, double end) {
    const auto microseconds = [&](double time) {
      return std::llround(1e6 * std::max(time + offset, 0.0));
    };
    fmt::format_to(
        std::back_inserter(events),
        ",\n"
        R"({{"ph":"X","pid":{0},"tid":{0},"name":"{1}","ts":{2},"dur":{3},"args":{{"step":{4}}}}})",
        world_.rank() + 1, name, microseconds(begin), microseconds(end) - microseconds(begin),
        step);
  };
  for (bool in_step = false; auto [phase, begin, end] : spans) {
    const bool is_pause = phase == Phase::saving || phase == Phase::validation;
    if (!is_pause && !std::exchange(in_step, true)) ++step;
    if (phase == Phase::exchange) {
      const double last_arrival = std::max(begin, end - communication[done++]);
      if (last_arrival > begin + 1e-6) {
        write("waiting", begin, last_arrival);
        begin = last_arrival;
      }
    }
    write(phase_names.at(static_cast<std::size_t>(phase)), begin, end);
    if (phase == Phase::update) in_step = false;
  }
  for (const auto& part : world_.gather(events)) {
    events_ += std::count(part.begin(), part.end(), '\n');
    append(part);
  }
  if (events_ >= max_trace_events) {
    world_.say(
        fmt::format("warning: {} ends at step {}, with a million events", path_.string(), step));
  }
}

void Trace::append(const std::string& events) {
  if (world_.rank() != 0 || path_.empty()) return;
  file_ << events << trace_ending;
  file_.flush();
  // The next events overwrite the ending.
  file_.seekp(-std::ssize(trace_ending), std::ios::cur);
  if (file_) return;
  world_.say(fmt::format("warning: cannot write {}: {}", path_.string(), std::strerror(errno)));
  path_.clear();
}

}  // namespace yoke::telemetry
