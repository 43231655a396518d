#include "runtime/telemetry/kept_from_running.hpp"

#include <map>

#include "base/text.hpp"

namespace yoke::telemetry {
namespace {

/// Returns the share of a rank's time that `queued` seconds in a run queue can have cost.
double loss_from_queueing(const Evidence& evidence, std::size_t rank, double queued) {
  const auto& time = evidence.ranks[rank].time;
  const double share = queued / std::max(evidence.interference[rank].sampled, 0.5);
  // A GPU keeps working while its rank is descheduled, until it runs out of queued work.
  return std::min(share, evidence.on_gpus ? 1 - time.compute / time.total() : 1);
}

}  // namespace

/// A rank's threads also wait for each other, so no more counts than other processes have taken.
Finding busy_cores(const Evidence& evidence, std::size_t rank) {
  const auto& seen = evidence.interference[rank];
  const double queued =
      evidence.from_outside ? seen.queued : std::min(seen.queued, seen.foreign_cpu);
  const double loss = loss_from_queueing(evidence, rank, queued);
  if (loss <= 0) return {};
  if (evidence.from_outside) {
    return {loss, "busy_cores",
            fmt::format("waits for a core {} of the time",
                        as_percent(std::min(1.0, queued / seen.sampled))),
            evidence.more_cores + "; or " + avoid_neighbours(evidence, rank)};
  }
  return {loss, "busy_cores",
          fmt::format("waits for a core {} of the time, while other processes keep {:.1f} of its "
                      "CPUs busy",
                      as_percent(std::min(1.0, seen.queued / seen.sampled)),
                      seen.foreign_cpu / seen.sampled),
          avoid_neighbours(evidence, rank)};
}

Finding busiest_cores(const Evidence& evidence) {
  Finding worst;
  for (std::size_t rank = 0; rank < evidence.ranks.size(); ++rank) {
    auto finding = busy_cores(evidence, rank);
    finding.what = describe_rank(evidence, rank) + ' ' + finding.what;
    if (finding.loss > worst.loss) worst = finding;
  }
  return worst;
}

Finding too_many_threads(const Evidence& evidence) {
  for (std::size_t rank = 0; rank < evidence.ranks.size(); ++rank) {
    const auto& seen = evidence.interference[rank];
    const auto& member = evidence.members[rank];
    const auto cpus = static_cast<double>(member.cpus.size() + member.spare_cpus.size());
    const double waiting_threads = seen.all_threads_queued / std::max(seen.sampled, 0.5);
    const double loss = loss_from_queueing(evidence, rank, seen.queued);
    if (waiting_threads < 1.5 * cpus || loss < notable_loss) continue;
    return {
        loss, "busy_cores",
        fmt::format("kept from running: on average, {:.1f} threads of {} wait for a core",
                    waiting_threads, describe_rank(evidence, rank)),
        "start fewer threads, as by leaving OMP_NUM_THREADS to yoke; or " + evidence.more_cores};
  }
  return {};
}

Finding suspension(const Evidence& evidence) {
  const auto worst = std::ranges::max_element(evidence.interference, {}, &Interference::suspended);
  if (worst->suspended == 0) return {};
  const double loss = worst->suspended / worst->seconds;
  return {loss, "suspended",
          fmt::format("{} was suspended for {:.1f} s, {} of the time",
                      describe_rank(evidence, worst - evidence.interference.begin()),
                      worst->suspended, as_percent(loss)),
          evidence.under_slurm
              ? "use a partition or QOS whose jobs are not suspended, or find what "
                "sent SIGSTOP"
              : "find what paused the process or the machine, such as Ctrl-Z"};
}

Finding shared_cores(const Evidence& evidence) {
  std::map<std::pair<int, int>, int> ranks_on_cpu;  // by machine and CPU
  for (const auto& member : evidence.members) {
    for (const int cpu : member.cpus) ++ranks_on_cpu[{member.machine, cpu}];
  }
  const auto index = worst_rank(evidence, [](const RankRecord& rank) { return rank.descheduled; });
  const auto& member = evidence.members[index];
  int sharers = 0;
  for (const int cpu : member.cpus) {
    sharers = std::max(sharers, ranks_on_cpu[{member.machine, cpu}]);
  }
  const auto& time = evidence.ranks[index].time;
  // A GPU keeps working while its rank is descheduled, until it runs out of queued work.
  const double at_risk = evidence.on_gpus ? time.total() - time.compute : time.total();
  const double loss = std::min(evidence.ranks[index].descheduled, at_risk) / time.total();
  if (sharers < 2) return {};
  return {loss, "shared_cores",
          fmt::format(
              "ranks share cores: {} shares its CPUs with {}, and waits for a core {} of the time",
              describe_rank(evidence, index), counted(sharers - 1, "other rank"), as_percent(loss)),
          evidence.more_cores + "; and leave the binding of CPUs to yoke"};
}

}  // namespace yoke::telemetry
