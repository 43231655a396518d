#include "launcher/watch/record.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/durable.hpp"
#include "launcher/watch/stacks.hpp"
#include "launcher/watch/timing.hpp"
#include "runtime/telemetry/time_json.hpp"
#include "topology/indexes.hpp"

namespace yoke::watch {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;
using telemetry::time_split_json;

/// An earlier watch's files may be replaced or continued, but nobody else's.
void require_own_files(const fs::path& folder) {
  const auto summary = OrderedJson::parse(std::ifstream(folder / "summary.json"), nullptr, false);
  if (summary.is_object() && summary.contains("watched")) return;
  for (const char* name : {"summary.json", "timing.jsonl", "stacks.txt"}) {
    if (!fs::exists(folder / name)) continue;
    throw std::runtime_error(
        fmt::format("{} is another program's; choose another folder", (folder / name).string()));
  }
}

/// Without a DataLoader, one rank's optimizer step counts as a sample.
struct SampleCount {
  explicit SampleCount(const Ranks& ranks) {
    known = std::ranges::any_of(ranks, [](auto& rank) { return rank.beat.samples > 0; });
    // A rank's beat may be half a second older than another's, so each is scaled to rank 0's step.
    for (const auto& rank : ranks) {
      const auto& beat = rank.beat;
      if (beat.steps == 0) continue;
      per_step += known ? static_cast<double>(beat.samples) / static_cast<double>(beat.steps) : 1;
    }
    total = per_step * static_cast<double>(ranks[0].beat.steps);
  }

  bool known = false;
  double per_step = 0, total = 0;
};

}  // namespace

template <class Write>
void Record::attempt(Write write) {
  if (!is_kept()) return;
  try {
    write();
  } catch (const std::exception& error) {
    say(fmt::format("warning: nothing more is kept for --yoke-out: {}", error.what()));
    folder_.clear();
  }
}

Record::Record(const Place& place) : folder_(place.settings.out), program_(place.settings.title) {
  attempt([&] {
    require_own_files(folder_);
    fs::create_directories(folder_);
    // The timings of an earlier attempt would pass for this one's.
    fs::remove(folder_ / "timing.jsonl");
  });
}

void Record::append(const char* name, const std::string& text, mode_t mode) const {
  const auto path = folder_ / name;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, mode));
  if (!file || !write_all(file.get(), text)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
}

/// After ten minutes the lines become ever fewer.
void Record::add_timing(const Ranks& ranks) {
  const auto& first = ranks[0].beat;
  const double seconds = first.seconds();
  if (first.steps <= logged_step_ || (seconds > 600 && seconds < 1.001 * logged_seconds_) ||
      std::ranges::any_of(ranks, [](auto& rank) { return rank.beat.steps == 0; })) {
    return;
  }
  logged_step_ = first.steps;
  logged_seconds_ = seconds;
  attempt([&] {
    OrderedJson line{{"step", first.steps},
                     {"from_step", 0},
                     {"samples", std::llround(SampleCount(ranks).total)},
                     {"seconds", seconds}};
    line.update(time_split_json(mean_time(time_records(ranks))));
    append("timing.jsonl", dumped(line) + '\n', 0666);
  });
}

void Record::add_stacks(const Ranks& ranks, const std::string& finding) {
  attempt([&] {
    std::map<std::string, std::vector<int>> by_stack;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      auto snapshot = ranks[rank].snapshot.value_or(Snapshot{});
      if (ranks[rank].exception) snapshot = {ranks[rank].exception->stack};
      if (!snapshot.stack.empty()) by_stack[full_text(snapshot)].push_back(rank);
    }
    auto text = fmt::format("{:%F %T} UTC: {}\n", fmt::gmtime(std::time(nullptr)), finding);
    for (const auto& [stack, group] : by_stack) {
      text += fmt::format("Ranks {}:\n{}", topology::format_indexes(group), stack);
    }
    append("stacks.txt", text + '\n', 0600);
  });
}

void Record::write_summary(const Ranks& ranks, const std::string& status, const Verdict& verdict,
                           const std::vector<int>& stragglers) {
  attempt([&] {
    const auto& first = ranks[0].beat;
    const auto records = time_records(ranks);
    const SampleCount samples(ranks);
    const double seconds = first.seconds();
    OrderedJson summary{{"format", 1},
                        {"watched", {{"counts_samples", samples.known}}},
                        {"status", status},
                        {"world_size", ranks.size()},
                        {"out", folder_.string()},
                        {"model", program_},
                        {"epochs", 0},
                        {"global_batch", std::llround(samples.per_step)},
                        {"steps", first.steps},
                        {"samples_seen", std::llround(samples.total)},
                        {"images_per_second", seconds > 0 ? samples.total / seconds : 0},
                        {"stragglers", stragglers},
                        {"seconds", seconds},
                        {"time", time_split_json(mean_time(records))},
                        {"verdict", {{"cause", verdict.cause}, {"lines", verdict.lines}}}};
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const auto& member = *ranks[rank].member;
      summary["ranks"].push_back(
          {{"rank", rank},
           {"host", member.host},
           {"gpu", member.gpu.empty() ? OrderedJson() : OrderedJson(member.gpu)},
           {"cpus", member.cpus},
           {"spare_cpus", member.spare_cpus},
           {"time", seconds > 0 ? time_split_json(records[rank].time) : OrderedJson()}});
    }
    write_atomically(folder_ / "summary.json",
                     summary.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n');
  });
}

}  // namespace yoke::watch
