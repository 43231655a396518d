#include "trainer/pipeline/partition.hpp"

#include <algorithm>
#include <cmath>

namespace yoke::trainer::pipeline {
namespace {

/// This is a guess at the links. It only has to favour the narrower of two similar cuts.
constexpr double crossing_bytes_per_second = 10e9;

/// Adds up the operations of one stage.
class StageTotals {
 public:
  /// With one forward and one backward pass in turn, an earlier stage holds more micro-batches.
  StageTotals(const Budget& budget, int stage)
      : copies_(budget.more_copies),
        in_flight_(static_cast<double>(
            std::min<std::int64_t>(budget.micro_batches, budget.stages - stage))) {}

  void add(const OperationCost& operation) {
    seconds_ += operation.seconds;
    held_ += operation.weight_bytes + copies_ * operation.trained_bytes +
             in_flight_ * operation.activation_bytes;
    // A backward pass makes the gradients of an operation's weights and input before it frees any.
    passing_ = std::max(passing_, operation.trained_bytes + 2 * operation.activation_bytes);
  }

  /// A stage keeps the bytes that it receives and sends, besides the tensors made of them.
  [[nodiscard]] StageCost with_links(double received, double sent) const {
    return {seconds_ + 2 * (received + sent) / crossing_bytes_per_second,
            held_ + passing_ + (in_flight_ + 1) * 2 * (received + sent)};
  }

 private:
  double copies_, in_flight_;
  double seconds_ = 0, held_ = 0, passing_ = 0;
};

double crossing_at(std::span<const OperationCost> operations, std::int64_t cut) {
  return cut == 0 || cut == std::ssize(operations) ? 0 : operations[cut].crossing_bytes;
}

}  // namespace

// Dynamic programming finds the best first stages that end before each operation.
std::optional<Cuts> find_cuts(std::span<const OperationCost> operations, const Budget& budget) {
  struct Best {
    double slowest = INFINITY;
    std::int64_t last_begins = 0;
  };
  const auto count = std::ssize(operations);
  std::vector best(budget.stages + 1, std::vector<Best>(count + 1));
  best[0][0].slowest = 0;
  for (int stage = 0; stage < budget.stages; ++stage) {
    for (std::int64_t first = 0; first < count; ++first) {
      const double before = best[stage][first].slowest;
      if (std::isinf(before) || (first > 0 && !operations[first].may_begin_stage)) continue;
      StageTotals totals(budget, stage);
      for (auto end = first + 1; end <= count; ++end) {
        totals.add(operations[end - 1]);
        const auto cost =
            totals.with_links(crossing_at(operations, first), crossing_at(operations, end));
        const double slowest = std::max(before, cost.seconds);
        auto& entry = best[stage + 1][end];
        if (cost.bytes <= budget.bytes && slowest < entry.slowest) entry = {slowest, first};
      }
    }
  }
  if (std::isinf(best[budget.stages][count].slowest)) return std::nullopt;
  Cuts cuts(budget.stages - 1);
  auto end = count;
  for (int stage = budget.stages - 1; stage > 0; --stage) {
    end = cuts[stage - 1] = best[stage + 1][end].last_begins;
  }
  return cuts;
}

std::optional<std::vector<StageCost>> costs_of_stages(std::span<const OperationCost> operations,
                                                      const Budget& budget, const Cuts& cuts) {
  if (std::ssize(cuts) != budget.stages - 1) return std::nullopt;
  std::vector<StageCost> costs;
  std::int64_t first = 0;
  for (int stage = 0; stage < budget.stages; ++stage) {
    const auto end = stage < std::ssize(cuts) ? cuts[stage] : std::ssize(operations);
    if (end <= first || end > std::ssize(operations)) return std::nullopt;
    if (first > 0 && !operations[first].may_begin_stage) return std::nullopt;
    StageTotals totals(budget, stage);
    for (const auto& operation : operations.subspan(first, end - first)) totals.add(operation);
    costs.push_back(
        totals.with_links(crossing_at(operations, first), crossing_at(operations, end)));
    if (costs.back().bytes > budget.bytes) return std::nullopt;
    first = end;
  }
  return costs;
}

}  // namespace yoke::trainer::pipeline
