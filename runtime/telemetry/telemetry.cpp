#include "yoke/telemetry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <utility>

#include "runtime/telemetry/stragglers.hpp"
#include "runtime/telemetry/trace.hpp"
#include "runtime/telemetry/verdict.hpp"

namespace yoke {
namespace {

using telemetry::Stragglers;

/// These steps choose kernels, connect ranks and capture graphs. The verdict is on the later ones.
constexpr std::int64_t warm_up_steps = 4;

RankRecord operator-(RankRecord a, const RankRecord& b) {
  for (const auto part : telemetry::time_parts) a.time.*part -= b.time.*part;
  for (const auto sum : {&RankRecord::samples, &RankRecord::bytes_sent, &RankRecord::reading, &RankRecord::decoding,
                         &RankRecord::descheduled}) {
    a.*sum -= b.*sum;
  }
  return a;
}

/// For how long this thread has been ready to run without a core; 0 where the kernel does not say.
double seconds_descheduled() {
  double running = 0;
  double queued = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> queued;
  return queued / 1e9;
}

/// Opens a file of lines to add to it. A kill may have cut its last line short.
std::ofstream open_log(const std::filesystem::path& path) {
  char last = '\n';
  std::ifstream(path, std::ios::binary).seekg(-1, std::ios::end).get(last);
  std::ofstream file(path, std::ios::app);
  if (last != '\n') file << '\n';
  return file;
}

}  // namespace

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Telemetry::Account {
  Account(World& joined, std::int64_t step, Workload given)
      : world(joined), first_step(step), workload(std::move(given)) {}

  /// Collective. Returns each exchange's communication.
  std::vector<double> book(const Stretch& stretch) {
    std::vector<double> exchanges;
    for (const auto& [phase, begin, end] : stretch.spans) {
      if (phase == Phase::exchange) exchanges.push_back(end - begin);
      (phase == Phase::data       ? own.time.data
       : phase == Phase::exchange ? own.time.waiting
                                  : own.time.compute) += end - begin;
    }
    world.host().all_reduce({exchanges.data(), exchanges.size(), DataType::float64}, Reduction::min, nullptr);
    for (const double shortest : exchanges) {
      own.time.communication += shortest;
      own.time.waiting = std::max(0.0, own.time.waiting - shortest);
    }
    own.samples += static_cast<double>(stretch.samples);
    own.reading += stretch.reading;
    own.decoding += stretch.decoding;
    return exchanges;
  }

  /// The counters that also move between the steps.
  void read_counters(bool count) {
    const double was_descheduled = std::exchange(descheduled, seconds_descheduled());
    const auto was_sent = std::exchange(sent, world.device().bytes_sent());
    if (!count) return;
    own.descheduled += descheduled - was_descheduled;
    own.bytes_sent += static_cast<double>(sent - was_sent);
  }

  /// Collective.
  void compare_ranks() {
    const auto before = ranks;
    world.host().all_gather(&own, ranks.data(), sizeof own, nullptr);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      const auto last = ranks[i] - before[i];
      paces[i] = last.samples > 0 ? (last.time.data + last.time.compute) / last.samples : 0;
    }
    somewhat_slow.add(paces);
    for (const int rank : much_slower.add(paces)) {
      world.say(fmt::format("warning: rank {} ({}) is slow: a sample takes it {:.1f} times as long as the others", rank,
                            describe(world.members()[rank]), paces[rank] / Stragglers::median(paces)));
    }
  }

  [[nodiscard]] double samples() const {
    double sum = 0;
    for (const auto& rank : ranks) sum += rank.samples;
    return sum;
  }

  /// A line for each stretch at first, and then ever fewer. A run does not end for want of them.
  void log() {
    if (world.rank() != 0 || (seconds > 600 && seconds < 1.001 * logged_at)) return;
    logged_at = seconds;
    const auto time = mean_time(ranks);
    timing << fmt::format(R"({{"step":{},"from_step":{},"samples":{:.0f},"seconds":{:.6f},"data":{:.6f},)"
                          R"("compute":{:.6f},"communication":{:.6f},"waiting":{:.6f},"saving":{:.6f}}})",
                          first_step + steps, first_step, samples(), seconds, time.data, time.compute,
                          time.communication, time.waiting, time.saving)
           << std::endl;
  }

  World& world;
  const std::int64_t first_step;
  Workload workload;
  std::int64_t steps = 0;
  RankRecord own;
  std::vector<RankRecord> ranks{world.members().size()};
  std::int64_t warm_steps = 0;
  std::vector<RankRecord> warm = ranks;  ///< as they were after the warm-up
  std::vector<double> paces = std::vector<double>(ranks.size());
  Stragglers somewhat_slow{world.size(), 1.25}, much_slower{world.size(), 1.5};
  double started = 0, paused = 0, seconds = 0, logged_at = 0, descheduled = 0;
  std::uint64_t sent = 0;
  std::ofstream timing;
  std::optional<telemetry::Trace> trace;
  std::vector<Span> untraced;
};

Telemetry::Telemetry(World& world, const std::filesystem::path& folder, std::int64_t step, Workload workload,
                     bool trace)
    : account_(std::make_unique<Account>(world, step, std::move(workload))) {
  if (world.rank() == 0) account_->timing = open_log(folder / "timing.jsonl");
  if (trace) account_->trace.emplace(world, folder, step);
  world.host().barrier();
  account_->read_counters(false);
  account_->started = seconds_now();
}

Telemetry::~Telemetry() = default;

void Telemetry::add(const Stretch& stretch) {
  auto& account = *account_;
  account.read_counters(true);
  const auto communication = account.book(stretch);
  account.compare_ranks();
  if (account.trace) {
    account.untraced.insert(account.untraced.end(), stretch.spans.begin(), stretch.spans.end());
    account.trace->add(std::exchange(account.untraced, {}), account.first_step + account.steps, communication);
  }
  account.steps += std::ranges::count(stretch.spans, Phase::update, &Span::phase);
  account.seconds = seconds_now() - account.started - account.paused;
  account.log();
  if (account.warm_steps < warm_up_steps)
    std::tie(account.warm_steps, account.warm) = std::tie(account.steps, account.ranks);
}

void Telemetry::add_pause(Span span) {
  account_->paused += span.end - span.begin;
  if (span.phase == Phase::saving) account_->own.time.saving += span.end - span.begin;
  if (account_->trace) account_->untraced.push_back(span);
  account_->read_counters(false);
}

Workload& Telemetry::workload() { return account_->workload; }
const std::vector<RankRecord>& Telemetry::ranks() const { return account_->ranks; }
std::int64_t Telemetry::steps() const { return account_->steps; }
double Telemetry::seconds() const { return account_->seconds; }
double Telemetry::samples_per_second() const { return steps() > 0 ? account_->samples() / seconds() : 0; }
const std::vector<double>& Telemetry::seconds_per_sample() const { return account_->paces; }
std::vector<int> Telemetry::stragglers() const { return account_->much_slower.throughout(); }

Verdict Telemetry::verdict() const {
  const auto& world = account_->world;
  telemetry::Evidence evidence{
      world.members(),   ranks(), world.cuda_device().has_value(), steps(), account_->somewhat_slow.at_some_time(),
      account_->workload};
  if (steps() > account_->warm_steps) {
    evidence.steps -= account_->warm_steps;
    for (int rank = 0; rank < world.size(); ++rank) evidence.ranks[rank] = ranks()[rank] - account_->warm[rank];
  }
  return telemetry::judge(evidence);
}

}  // namespace yoke
