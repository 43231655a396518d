// Every rank calls add() at the end of each sync interval. It adds the interval's spans to this
// rank's totals, and all-gathers the totals of all ranks. Every rank then looks for stragglers, and
// rank 0 writes timing.jsonl and the trace.
//
// The ranks' clocks are not compared. An exposed all-reduce is split by its duration alone: the
// shortest over all ranks is communication, and the rest of a rank's duration is waiting for slower
// ranks. This needs every rank to report the same number of all-reduces.

#include "yoke/telemetry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <utility>

#include "runtime/telemetry/interference.hpp"
#include "runtime/telemetry/stragglers.hpp"
#include "runtime/telemetry/trace.hpp"
#include "runtime/telemetry/verdict.hpp"
#include "slurm/advice.hpp"
#include "slurm/background.hpp"

namespace yoke {
namespace {

using telemetry::StragglerDetector;

/// The first training steps choose kernels, connect ranks and capture CUDA graphs, so the verdict
/// leaves them out.
constexpr std::int64_t warm_up_steps = 4;

RankRecord operator-(RankRecord a, const RankRecord& b) {
  for (const auto part : telemetry::time_parts) a.time.*part -= b.time.*part;
  for (const auto sum : {&RankRecord::samples, &RankRecord::bytes_sent, &RankRecord::reading,
                         &RankRecord::decoding, &RankRecord::descheduled}) {
    a.*sum -= b.*sum;
  }
  return a;
}

std::vector<int> all_cpus_of(const Member& member) {
  auto cpus = member.cpus;
  cpus.insert(cpus.end(), member.spare_cpus.begin(), member.spare_cpus.end());
  return cpus;
}

/// Asks what rank 0's node offers, for the advice on cores. No verdict waits for the answer.
std::shared_future<std::optional<slurm::NodeResources>> ask_about_node(const World& world) {
  const auto environment = current_environment();
  if (world.rank() != 0 || !environment.contains("SLURM_JOB_ID")) return {};
  return slurm::in_background(
      [environment] { return slurm::ask_own_node(environment, std::chrono::seconds(30)); });
}

/// Opens a file of lines for appending. If a kill has cut the last line short, that line is ended
/// first.
std::ofstream open_for_appending(const std::filesystem::path& path) {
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

  [[nodiscard]] double running_time(double begin, double end) const {
    return end - begin - watch.suspended_between(begin, end);
  }

  /// Collective. Adds a sync interval to this rank's totals. Returns the communication time of each
  /// exposed all-reduce in it.
  std::vector<double> add_interval(const Stretch& interval) {
    const double was_suspended = std::exchange(own_interference, watch.totals()).suspended;
    std::vector<double> all_reduce_seconds;
    for (const auto& [phase, begin, end] : interval.spans) {
      const double length = running_time(begin, end);
      if (phase == Phase::data) {
        own.time.data += length;
      } else if (phase == Phase::exchange) {
        all_reduce_seconds.push_back(length);
        own.time.waiting += length;
      } else if (phase == Phase::transfer) {
        own.time.communication += length;
      } else if (phase == Phase::idle) {
        own.time.waiting += length;
      } else {
        own.time.compute += length;
      }
    }
    world.host().all_reduce(
        {all_reduce_seconds.data(), all_reduce_seconds.size(), DataType::float64}, Reduction::min,
        nullptr);
    for (const double shortest : all_reduce_seconds) {
      own.time.communication += shortest;
      own.time.waiting = std::max(0.0, own.time.waiting - shortest);
    }
    own.samples += static_cast<double>(interval.samples);
    // The data loader's times would include a suspension.
    if (own_interference.suspended == was_suspended) {
      own.reading += interval.reading;
      own.decoding += interval.decoding;
    }
    return all_reduce_seconds;
  }

  /// Reads the counters that also advance between training steps. Their increase is added to the
  /// totals only if `count` is set.
  void read_counters(bool count) {
    const double was_descheduled = std::exchange(descheduled, telemetry::seconds_queued());
    const auto was_sent = std::exchange(sent, world.device().bytes_sent());
    if (!count) return;
    own.descheduled += descheduled - was_descheduled;
    own.bytes_sent += static_cast<double>(sent - was_sent);
  }

  /// Collective. Gathers the totals of all ranks, and warns about new stragglers.
  void compare_ranks() {
    const auto before = ranks;
    struct Totals {
      RankRecord record;
      Interference interference;
    };
    const Totals mine{own, own_interference};
    std::vector<Totals> all(ranks.size());
    world.host().all_gather(&mine, all.data(), sizeof mine, nullptr);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      ranks[i] = all[i].record;
      interference[i] = all[i].interference;
      const auto last = ranks[i] - before[i];
      seconds_per_sample[i] =
          last.samples > 0 ? (last.time.data + last.time.compute) / last.samples : 0;
    }
    mild_stragglers.add(seconds_per_sample);
    for (const int rank : severe_stragglers.add(seconds_per_sample)) {
      world.say(fmt::format(
          "warning: rank {} ({}) is slow: a sample takes it {:.1f} times as long as the others",
          rank, describe(world.members()[rank]),
          seconds_per_sample[rank] / StragglerDetector::median(seconds_per_sample)));
    }
  }

  [[nodiscard]] double samples() const {
    double sum = 0;
    for (const auto& rank : ranks) sum += rank.samples;
    return sum;
  }

  /// Writes a line of timing.jsonl for each sync interval, and ever fewer lines after ten minutes.
  /// A failed write does not end the run.
  void write_timing() {
    if (world.rank() != 0 || (seconds > 600 && seconds < 1.001 * logged_at)) return;
    logged_at = seconds;
    const auto time = mean_time(ranks);
    timing << fmt::format(
                  R"({{"step":{},"from_step":{},"samples":{:.0f},"seconds":{:.6f},"data":{:.6f},)"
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
  telemetry::InterferenceWatch watch{all_cpus_of(world.members()[world.rank()])};
  Interference own_interference;
  std::vector<Interference> interference{ranks.size()};
  std::shared_future<std::optional<slurm::NodeResources>> node = ask_about_node(world);
  std::int64_t steps_in_warm_up = 0;
  std::vector<RankRecord> ranks_after_warm_up = ranks;
  std::vector<double> seconds_per_sample = std::vector<double>(ranks.size());
  StragglerDetector mild_stragglers{world.size(), 1.25}, severe_stragglers{world.size(), 1.5};
  double started = 0, paused = 0, seconds = 0, logged_at = 0, descheduled = 0;
  std::uint64_t sent = 0;
  std::ofstream timing;
  std::optional<telemetry::Trace> trace;
  std::vector<Span> untraced;
};

Telemetry::Telemetry(World& world, const std::filesystem::path& folder, std::int64_t step,
                     Workload workload, bool trace)
    : account_(std::make_unique<Account>(world, step, std::move(workload))) {
  if (world.rank() == 0) account_->timing = open_for_appending(folder / "timing.jsonl");
  if (trace) account_->trace.emplace(world, folder, step);
  world.host().barrier();
  account_->read_counters(false);
  account_->started = seconds_now();
}

Telemetry::~Telemetry() = default;

void Telemetry::add(const Stretch& interval) {
  auto& account = *account_;
  account.read_counters(true);
  const auto communication = account.add_interval(interval);
  account.compare_ranks();
  if (account.trace) {
    account.untraced.insert(account.untraced.end(), interval.spans.begin(), interval.spans.end());
    account.trace->add(std::exchange(account.untraced, {}), account.first_step + account.steps,
                       communication);
  }
  account.steps += std::ranges::count(interval.spans, Phase::update, &Span::phase);
  account.seconds = seconds_now() - account.started - account.paused;
  account.write_timing();
  if (account.steps_in_warm_up < warm_up_steps) {
    account.steps_in_warm_up = account.steps;
    account.ranks_after_warm_up = account.ranks;
  }
}

void Telemetry::add_pause(Span span) {
  account_->paused += span.end - span.begin;
  if (span.phase == Phase::saving) {
    account_->watch.totals();
    account_->own.time.saving += account_->running_time(span.begin, span.end);
  }
  if (account_->trace) account_->untraced.push_back(span);
  account_->read_counters(false);
}

Workload& Telemetry::workload() { return account_->workload; }
const std::vector<RankRecord>& Telemetry::ranks() const { return account_->ranks; }
const std::vector<Interference>& Telemetry::interference() const { return account_->interference; }
std::int64_t Telemetry::steps() const { return account_->steps; }
double Telemetry::seconds() const { return account_->seconds; }
double Telemetry::samples_per_second() const {
  return steps() > 0 ? account_->samples() / seconds() : 0;
}
const std::vector<double>& Telemetry::seconds_per_sample() const {
  return account_->seconds_per_sample;
}
std::vector<int> Telemetry::stragglers() const {
  return account_->severe_stragglers.slow_throughout();
}

Verdict Telemetry::verdict() const {
  const auto& world = account_->world;
  telemetry::Evidence evidence{world.members(),
                               ranks(),
                               world.cuda_device().has_value(),
                               steps(),
                               account_->mild_stragglers.slow_at_some_time(),
                               account_->workload,
                               interference()};
  const auto environment = current_environment();
  evidence.under_slurm = environment.contains("SLURM_JOB_ID");
  const auto& node = account_->node;
  const bool answered =
      node.valid() && node.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  evidence.more_cores = slurm::advise_more_cores(environment, answered ? node.get() : std::nullopt);
  if (steps() > account_->steps_in_warm_up) {
    evidence.steps -= account_->steps_in_warm_up;
    for (int rank = 0; rank < world.size(); ++rank) {
      evidence.ranks[rank] = ranks()[rank] - account_->ranks_after_warm_up[rank];
    }
  }
  return telemetry::judge(evidence);
}

}  // namespace yoke
