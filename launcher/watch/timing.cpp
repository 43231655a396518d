#include "launcher/watch/timing.hpp"

#include <algorithm>

#include "launcher/watch/stacks.hpp"
#include "runtime/telemetry/finding.hpp"
#include "slurm/advice.hpp"

namespace yoke::watch {
namespace {

using telemetry::as_percent;
using telemetry::StragglerDetector;

/// A straggler works so much more of the time than the median rank. The samples are too few for a
/// smaller difference to stand out from their noise.
constexpr double notable_gap = 0.3;

/// Returns text such as "92% of its work is in train.py:88 load_shard", or "" if the time is spread
/// out.
std::string hot_spot(const Snapshot& snapshot) {
  const auto& stack = snapshot.hot_stack;
  if (stack.empty() || snapshot.hot_shares.size() != stack.size()) return "";
  return fmt::format("{} of its work is in {}", as_percent(snapshot.hot_shares.back()),
                     describe(stack));
}

}  // namespace

std::vector<int> StragglerWatch::measure(const Ranks& ranks) {
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    // A wrapper may have started a second program, whose times begin anew.
    if (ranks[i].beat.seconds() < last_[i].seconds()) last_[i] = {};
    if (ranks[i].beat.seconds() == last_[i].seconds()) return {};
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const auto& now = ranks[i].beat;
    const auto before = std::exchange(last_[i], now);
    const double seconds = now.seconds() - before.seconds();
    // A long validation on one rank counts as no more than one short measurement.
    const double weight = std::min(1.0, 1.5 / seconds);
    const auto add = [&](double& sum, double part) { sum = 0.8 * sum + weight * part; };
    add(recent_[i].seconds, seconds);
    add(recent_[i].busy, seconds - (now.collective - before.collective));
    add(recent_[i].data, now.data - before.data);
    add(recent_[i].queued, now.queued - before.queued);
  }
  // Time in a run queue is left out, as a busy machine delays some ranks more than others.
  const double median = median_busy_share();
  std::vector<bool> slow;
  for (const auto& rank : recent_) {
    slow.push_back((rank.busy - rank.queued) / rank.seconds > median + notable_gap);
  }
  return detector_.add_findings(slow);
}

double StragglerWatch::median_busy_share() const {
  std::vector<double> shares;
  for (const auto& rank : recent_) shares.push_back(rank.busy / rank.seconds);
  return StragglerDetector::median(shares);
}

std::string StragglerWatch::describe_straggler(const Ranks& ranks, int rank) const {
  const auto& own = recent_[rank];
  auto text = fmt::format("{} is a straggler: it works {} of the time, and the others {}",
                          name_of(ranks, rank), as_percent(own.busy / own.seconds),
                          as_percent(median_busy_share()));
  if (own.data > own.busy / 2) text += "; it is mostly loading data";
  if (ranks[rank].snapshot) {
    if (const auto spot = hot_spot(*ranks[rank].snapshot); !spot.empty()) text += "; " + spot;
  }
  return text;
}

/// The share that even the least delayed rank spends in collectives is communication, and the rest
/// of a rank's share is waiting. But a collective may be unfinished while the backward pass runs:
/// on CPUs while the main thread has a core, and on GPUs at any time.
std::vector<RankRecord> time_records(const Ranks& ranks) {
  double least = 1;
  double least_idle = 1;
  for (const auto& rank : ranks) {
    const auto& beat = rank.beat;
    const double seconds = std::max(beat.seconds(), 1e-9);
    least = std::min(least, beat.collective / seconds);
    least_idle = std::min(least_idle, 1 - (beat.running + beat.queued) / seconds);
    if (beat.on_gpu || ranks.size() == 1) least_idle = 0;
  }
  const double communication = std::clamp(least_idle, 0.0, least);
  std::vector<RankRecord> records;
  for (const auto& rank : ranks) {
    const auto& beat = rank.beat;
    const double seconds = beat.seconds();
    const TimeSplit time{.data = beat.data,
                         .compute = beat.compute + (least - communication) * seconds,
                         .communication = communication * seconds,
                         .waiting = std::max(0.0, beat.collective - least * seconds),
                         .saving = beat.saving};
    records.push_back({.time = time, .samples = 1, .descheduled = beat.queued});
  }
  return records;
}

Verdict judge_run(const Ranks& ranks, const std::vector<int>& stragglers,
                  const Environment& environment) {
  telemetry::Evidence evidence{.ranks = time_records(ranks), .slow_ranks = stragglers};
  for (const auto& rank : ranks) {
    evidence.members.push_back(*rank.member);
    evidence.members.back().machine = rank.member->node;
    evidence.on_gpus |= rank.beat.on_gpu;
    evidence.interference.push_back({.sampled = rank.beat.seconds(), .queued = rank.beat.queued});
  }
  // A few dozen samples say too little.
  const auto& first = ranks[0].beat;
  if (first.seconds() < 3 || first.progress < 12) {
    return {"too_short", {"cause  not judged: a verdict needs three seconds of collectives"}};
  }
  evidence.steps = static_cast<std::int64_t>(first.progress);
  evidence.workload = {.times_loading = false};
  evidence.from_outside = true;
  evidence.under_slurm = environment.contains("SLURM_JOB_ID");
  evidence.more_cores = slurm::advise_more_cores(environment, std::nullopt);
  return telemetry::judge(evidence);
}

}  // namespace yoke::watch
