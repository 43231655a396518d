// Each function below looks for one cause, and says what share of the time it costs.

#include "runtime/telemetry/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/telemetry/stragglers.hpp"
#include "topology/text.hpp"

namespace yoke {

TimeSplit mean_time(const std::vector<RankRecord>& ranks) {
  TimeSplit mean;
  for (const auto part : telemetry::time_parts) {
    for (const auto& rank : ranks) mean.*part += rank.time.*part / static_cast<double>(ranks.size());
  }
  return mean;
}

namespace telemetry {
namespace {

/// A smaller loss is not worth an alarm.
constexpr double notable = 0.2;

struct Finding {
  double loss = 0;
  std::string cause{}, what{}, cure{};
};

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string name_of(const Evidence& evidence, std::size_t rank) {
  return fmt::format("rank {} ({})", rank, describe(evidence.members[rank]));
}

/// The rank for which `measure` is largest.
template <class Measure>
std::size_t worst(const Evidence& evidence, Measure measure) {
  return std::ranges::max_element(evidence.ranks, {}, measure) - evidence.ranks.begin();
}

const char* cores_option(const Evidence& evidence) {
  return evidence.members.front().gpu.empty() ? "--cpus-per-task" : "--cpus-per-gpu";
}

/// One starved rank holds up all, so the worst counts.
Finding starved(const Evidence& evidence) {
  const auto index = worst(evidence, [](const RankRecord& rank) { return rank.time.data; });
  const auto& rank = evidence.ranks[index];
  const double loss = rank.time.data / rank.time.total();
  const auto waits = fmt::format("{} waits for data {} of the time", name_of(evidence, index), percent(loss));
  if (!evidence.workload.times_loading) {
    return {loss, "loading", "slow loading: " + waits,
            fmt::format("load ahead on more threads, with more {}; or copy the data to a disk of the node's own",
                        cores_option(evidence))};
  }
  if (rank.reading + rank.decoding == 0) return {};  // it holds its data in memory
  if (rank.reading > rank.decoding) {
    return {
        loss, "storage",
        fmt::format("slow storage: {}, and takes {:.1f} ms to read a file", waits, 1000 * rank.reading / rank.samples),
        "copy the data to a disk of the node's own, or ask for enough --mem to cache it after the first epoch"};
  }
  const auto& member = evidence.members[index];
  const auto cores = member.cpus.size() + member.spare_cpus.size();
  const double enough = std::ceil(rank.decoding / (rank.time.total() - rank.time.data - rank.time.waiting)) + 1;
  return {loss, "loading",
          fmt::format("too few cores for loading: {}, and decodes on {}", waits, counted(cores, "CPU")),
          fmt::format("ask for {}={:.0f}, or store smaller images", cores_option(evidence),
                      std::max(enough, static_cast<double>(cores + 1)))};
}

Finding slow_saves(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const auto& names = evidence.workload.names;
  const double loss = time.saving / time.total();
  return {loss, "storage", fmt::format("slow storage: saving takes {} of the time", percent(loss)),
          fmt::format("save less often with {}, or put {} on a faster disk", names.checkpoint_every, names.out)};
}

Finding slow_link(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const double each = time.communication / static_cast<double>(evidence.steps);
  const auto& workload = evidence.workload;
  // Part of the sum is hidden, so the link is slower still than this.
  const double bytes_per_second = static_cast<double>(workload.gradient_bytes) / each;
  if (each < 2e-3 || bytes_per_second > (evidence.on_gpus ? 20e9 : 1e9)) return {};
  const double loss = time.communication / time.total();
  return {loss, "link",
          fmt::format("a slow link: summing {:.1f} MB of gradients holds up each step for {:.0f} ms, {} of the time",
                      static_cast<double>(workload.gradient_bytes) / 1e6, 1000 * each, percent(loss)),
          fmt::format("{}raise {}, or use fewer nodes; yoke doctor under srun checks the network",
                      workload.compressed ? "" : "add " + workload.names.compress + ", ", workload.names.batch)};
}

Finding slow_rank(const Evidence& evidence) {
  if (evidence.slow_ranks.empty()) return {};
  std::vector<double> paces;
  for (const auto& rank : evidence.ranks) paces.push_back(rank.time.compute / std::max(rank.samples, 1.0));
  const auto index = *std::ranges::max_element(evidence.slow_ranks, {}, [&](int rank) { return paces[rank]; });
  const double factor = paces[index] / Stragglers::median(paces);
  if (factor < 1.1) return {};  // it is its data that is slow
  const auto others = evidence.slow_ranks.size() - 1;
  const auto what =
      fmt::format("a slow rank: {} computes {:.1f} times as long as the others{}", name_of(evidence, index), factor,
                  others > 0 ? fmt::format(", and {} more are slow", others) : "");
  const auto exclude =
      fmt::format("find what else runs there, or leave it out with --exclude={}", evidence.members[index].host);
  const auto& balance = evidence.workload.names.balance;
  if (!evidence.workload.balanced) {
    return {1 - 1 / factor, "slow_rank", what, balance.empty() ? exclude : "add " + balance + "; or " + exclude};
  }
  const auto count = static_cast<double>(paces.size());
  return {static_cast<double>(others + 1) * (1 - 1 / factor) / count, "slow_rank", what,
          balance + " has given it fewer samples. To gain the rest, " + exclude};
}

/// It takes both a plan that overlaps and ranks that were kept from running, which alone may be other users' doing.
Finding shared_cores(const Evidence& evidence) {
  std::map<std::pair<int, int>, int> users;  // of each machine's CPUs
  for (const auto& member : evidence.members) {
    for (const int cpu : member.cpus) ++users[{member.machine, cpu}];
  }
  const auto index = worst(evidence, [](const RankRecord& rank) { return rank.descheduled; });
  const auto& member = evidence.members[index];
  int sharers = 0;
  for (const int cpu : member.cpus) sharers = std::max(sharers, users[{member.machine, cpu}]);
  const auto& time = evidence.ranks[index].time;
  // A GPU works on while its rank is kept waiting, unless it runs out of work.
  const double loss =
      std::min(evidence.ranks[index].descheduled, evidence.on_gpus ? time.total() - time.compute : time.total()) /
      time.total();
  if (sharers < 2) return {};
  return {
      loss, "shared_cores",
      fmt::format("ranks share cores: {} has its CPUs in common with {}, and is kept from running {} of the time",
                  name_of(evidence, index), counted(sharers - 1, "other rank"), percent(loss)),
      fmt::format("ask for {}=2 or more, and leave --cpu-bind to yoke; or start fewer ranks", cores_option(evidence))};
}

Finding small_batch(const Evidence& evidence) {
  const auto& larger = evidence.workload.larger_batch;
  if (!larger || larger->speed_up < 2) return {};
  return {
      1 - 1 / larger->speed_up, "small_batch",
      fmt::format("the batch is too small for the {}: what each step costs whatever its size takes most of the time",
                  evidence.on_gpus ? "GPU" : "CPU"),
      fmt::format("{} {} would be about {:.1f} times as fast{}", evidence.workload.names.batch, larger->per_rank,
                  larger->speed_up, evidence.ranks.size() > 1 ? "; or keep the global batch, on fewer GPUs" : "")};
}

/// Shared cores also look like a slow link or rank, and a batch is worth raising only once the rest is well.
Finding main_finding(const Evidence& evidence) {
  if (auto shared = shared_cores(evidence); shared.loss >= notable) return shared;
  auto largest = std::max({starved(evidence), slow_saves(evidence), slow_link(evidence), slow_rank(evidence)},
                          [](const Finding& a, const Finding& b) { return a.loss < b.loss; });
  return largest.loss >= notable ? largest : small_batch(evidence);
}

}  // namespace

Verdict judge(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const auto share = [&](double part) { return percent(part / std::max(time.total(), 1e-9)); };
  const auto split = fmt::format(
      "time   {} computing, {} waiting for data, {} communicating, {} waiting for slower "
      "ranks, {} saving",
      share(time.compute), share(time.data), share(time.communication), share(time.waiting), share(time.saving));
  if (evidence.steps < 5 || time.total() < 0.5) {
    return {"too_short", {split, "cause  not judged: that takes a dozen steps and a second"}};
  }
  if (const auto finding = main_finding(evidence); finding.loss > 0) {
    return {finding.cause, {split, "cause  " + finding.what, "cure   " + finding.cure}};
  }
  return {"none",
          {split, time.waiting >= notable * time.total()
                      ? "cause  none in the job: the ranks are slow by turns, as on a busy machine"
                      : "cause  none: the run is healthy"}};
}

}  // namespace telemetry
}  // namespace yoke
