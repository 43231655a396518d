// Each function below looks for one cause of lost throughput, and returns the share of the time
// that it costs. main_finding() picks one of them, and judge() words the verdict.

#include "runtime/telemetry/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "runtime/telemetry/finding.hpp"
#include "runtime/telemetry/kept_from_running.hpp"
#include "runtime/telemetry/stragglers.hpp"

namespace yoke {

TimeSplit mean_time(const std::vector<RankRecord>& ranks) {
  TimeSplit mean;
  for (const auto part : telemetry::time_parts) {
    for (const auto& rank : ranks) {
      mean.*part += rank.time.*part / static_cast<double>(ranks.size());
    }
  }
  return mean;
}

namespace telemetry {
namespace {

/// Any shared machine has some other work, so that must cost more before it is the cause.
constexpr double notable_contention = 0.3;

/// One rank that waits for its data loader delays all ranks, so the worst rank counts.
Finding slow_loading(const Evidence& evidence) {
  const auto index = worst_rank(evidence, [](const RankRecord& rank) { return rank.time.data; });
  const auto& rank = evidence.ranks[index];
  const double loss = rank.time.data / rank.time.total();
  const auto waits = fmt::format("{} waits for data {} of the time", describe_rank(evidence, index),
                                 as_percent(loss));
  if (!evidence.workload.times_loading) {
    return {loss, "loading", "slow loading: " + waits,
            "give the data loader more threads, and " + evidence.more_cores +
                "; or copy the data to the node's local disk"};
  }
  if (rank.reading + rank.decoding == 0) return {};  // the data set is in memory
  if (rank.reading > rank.decoding) {
    return {loss, "storage",
            fmt::format("slow storage: {}, and takes {:.1f} ms to read a file", waits,
                        1000 * rank.reading / rank.samples),
            "copy the data to the node's local disk with --stage DIR, or ask for enough --mem to "
            "cache it after the first epoch"};
  }
  const auto& member = evidence.members[index];
  const auto cores = member.cpus.size() + member.spare_cpus.size();
  return {
      loss, "loading",
      fmt::format("too few cores for loading: {}, and decodes on {}", waits, counted(cores, "CPU")),
      evidence.more_cores + "; or store smaller images"};
}

Finding slow_saves(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const auto& names = evidence.workload.names;
  const double loss = time.saving / time.total();
  const auto what = fmt::format("slow storage: saving takes {} of the time", as_percent(loss));
  if (evidence.from_outside) return {loss, "storage", what, "save less often, or to a faster disk"};
  return {loss, "storage", what,
          fmt::format("save less often with {}, or put {} on a faster disk", names.checkpoint_every,
                      names.out)};
}

Finding slow_link(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const double loss = time.communication / time.total();
  if (evidence.from_outside) {
    return {loss, "link",
            fmt::format("communication: all ranks are idle in collectives {} of the time",
                        as_percent(loss)),
            "raise the batch size, compress the gradients, or use fewer nodes; yoke doctor under "
            "srun checks the network"};
  }
  const double seconds_per_step = time.communication / static_cast<double>(evidence.steps);
  const auto& workload = evidence.workload;
  // Part of the all-reduce overlaps with the backward pass, so the link is even slower than this.
  const double bytes_per_second = static_cast<double>(workload.gradient_bytes) / seconds_per_step;
  if (seconds_per_step < 2e-3 || bytes_per_second > (evidence.on_gpus ? 20e9 : 1e9)) return {};
  const auto compress = workload.compressed ? "" : "add " + workload.names.compress + ", ";
  return {loss, "link",
          fmt::format("a slow link: the all-reduce of {:.1f} MB of gradients delays each training "
                      "step by {:.0f} ms, {} of the time",
                      static_cast<double>(workload.gradient_bytes) / 1e6, 1000 * seconds_per_step,
                      as_percent(loss)),
          fmt::format("{}raise {}, or use fewer nodes; yoke doctor under srun checks the network",
                      compress, workload.names.batch)};
}

Finding straggler(const Evidence& evidence) {
  if (evidence.slow_ranks.empty()) return {};
  std::vector<double> seconds_per_sample;
  for (const auto& rank : evidence.ranks) {
    seconds_per_sample.push_back(rank.time.compute / std::max(rank.samples, 1.0));
  }
  const auto index = *std::ranges::max_element(evidence.slow_ranks, {},
                                               [&](int rank) { return seconds_per_sample[rank]; });
  const double factor = seconds_per_sample[index] / StragglerDetector::median(seconds_per_sample);
  if (factor < 1.1) return {};  // the rank's data loader is slow, not its computation
  const auto others = evidence.slow_ranks.size() - 1;
  auto what = fmt::format("a straggler: {} computes {:.1f} times as long as the others",
                          describe_rank(evidence, index), factor);
  if (others > 0) what += fmt::format(", and {} more are slow", others);
  if (const auto busy = busy_cores(evidence, index); busy.loss >= notable_loss) {
    what += "; it " + busy.what;
  }
  const auto exclude = avoid_neighbours(evidence, index);
  const auto& balance = evidence.workload.names.balance;
  if (!evidence.workload.balanced) {
    return {1 - 1 / factor, "slow_rank", what,
            balance.empty() ? exclude : "add " + balance + "; or " + exclude};
  }
  const auto count = static_cast<double>(seconds_per_sample.size());
  return {static_cast<double>(others + 1) * (1 - 1 / factor) / count, "slow_rank", what,
          balance + " has given it fewer samples. To gain the rest, " + exclude};
}

Finding small_batch(const Evidence& evidence) {
  const auto& larger = evidence.workload.larger_batch;
  if (!larger || larger->speed_up < 2) return {};
  return {
      1 - 1 / larger->speed_up, "small_batch",
      fmt::format("the batch is too small for the {}: the fixed overhead of each training step "
                  "takes most of the time",
                  evidence.on_gpus ? "GPU" : "CPU"),
      fmt::format("{} {} would be about {:.1f} times as fast{}", evidence.workload.names.batch,
                  larger->per_rank, larger->speed_up,
                  evidence.ranks.size() > 1 ? "; or keep the global batch, on fewer GPUs" : "")};
}

bool most_ranks_have_busy_cores(const Evidence& evidence) {
  std::vector<double> losses;
  for (std::size_t rank = 0; rank < evidence.ranks.size(); ++rank) {
    losses.push_back(busy_cores(evidence, rank).loss);
  }
  return StragglerDetector::median(losses) >= notable_contention;
}

/// Whatever keeps a rank from running comes first, because it also looks like a slow link, slow
/// loading or a straggler. A larger batch helps only once the other causes are gone, except that it
/// speeds up a straggler as well.
Finding main_finding(const Evidence& evidence) {
  if (auto paused = suspension(evidence); paused.loss >= notable_loss) {
    paused.what = "a suspension: " + paused.what;
    return paused;
  }
  if (auto shared = shared_cores(evidence); shared.loss >= notable_loss) return shared;
  auto largest = std::max(
      {slow_loading(evidence), slow_saves(evidence), slow_link(evidence), straggler(evidence)},
      [](const Finding& a, const Finding& b) { return a.loss < b.loss; });
  const bool has_cause = largest.loss >= notable_loss;
  // A straggler's finding mentions its busy cores, and has the better cure if the others' are free.
  if (has_cause && largest.cause == "slow_rank" && !most_ranks_have_busy_cores(evidence)) {
    auto small = small_batch(evidence);
    return small.loss > largest.loss ? small : largest;
  }
  auto busy = busiest_cores(evidence);
  if (busy.loss >= notable_contention ||
      (has_cause && busy.loss >= std::max(notable_loss, largest.loss / 2))) {
    busy.what = "kept from running: " + busy.what;
    return busy;
  }
  if (has_cause) return largest;
  if (auto crowded = too_many_threads(evidence); crowded.loss > 0) return crowded;
  return small_batch(evidence);
}

/// Says what disturbed a run in which no cause is notable. Returns "" for a healthy run.
std::string disturbance(const Evidence& evidence) {
  if (const auto paused = suspension(evidence); paused.loss > 0) return paused.what;
  if (const auto busy = busiest_cores(evidence); busy.loss >= notable_loss / 2) return busy.what;
  const auto time = mean_time(evidence.ranks);
  if (time.waiting < notable_loss * time.total()) return "";
  return "different ranks are slow at different times, as on a busy machine";
}

}  // namespace

Verdict judge(const Evidence& evidence) {
  const auto time = mean_time(evidence.ranks);
  const auto share = [&](double part) { return as_percent(part / std::max(time.total(), 1e-9)); };
  auto split = fmt::format(
      "time   {} computing, {} waiting for data, {} communicating, {} waiting for slower "
      "ranks, {} saving",
      share(time.compute), share(time.data), share(time.communication), share(time.waiting),
      share(time.saving));
  const auto suspended =
      std::ranges::max(evidence.interference, {}, &Interference::suspended).suspended;
  if (suspended > 0) split += fmt::format("; and {:.1f} s suspended", suspended);
  if (evidence.steps < 5 || time.total() < 0.5) {
    return {"too_short",
            {split, "cause  not judged: a verdict needs both a dozen training steps and a second"}};
  }
  if (const auto finding = main_finding(evidence); finding.loss > 0) {
    return {finding.cause, {split, "cause  " + finding.what, "cure   " + finding.cure}};
  }
  if (const auto what = disturbance(evidence); !what.empty()) {
    return {"none", {split, "cause  none in the job: " + what}};
  }
  if (evidence.from_outside && evidence.on_gpus) {
    return {"none",
            {split, "cause  none seen: on GPUs, the time of collectives counts as computing"}};
  }
  return {"none", {split, "cause  none: the run is healthy"}};
}

}  // namespace telemetry
}  // namespace yoke
