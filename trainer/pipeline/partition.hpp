#pragma once

// Decides where a pipeline's stages begin. It needs no LibTorch.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace yoke::trainer::pipeline {

/// What one operation of the training pass costs, for one micro-batch.
struct OperationCost {
  double seconds = 0;           ///< This is for the forward and the backward pass.
  double weight_bytes = 0;      ///< This has no gradients and no optimizer's state.
  double trained_bytes = 0;     ///< So much of that is trained.
  double activation_bytes = 0;  ///< This is kept until the backward pass.
  double crossing_bytes = 0;    ///< This travels if a stage begins here.
  bool may_begin_stage = true;
};

struct Budget {
  int stages = 1;
  std::int64_t micro_batches = 1;
  double more_copies = 0;  ///< The gradients and the optimizer's state are so many trained weights.
  double bytes = 0;        ///< A stage may take so much memory.
};

struct StageCost {
  double seconds = 0, bytes = 0;
};

/// Cuts are the operations at which the stages after the first begin.
using Cuts = std::vector<std::int64_t>;

/// Returns the cuts that make the slowest stage fastest, of those with which every stage fits.
std::optional<Cuts> find_cuts(std::span<const OperationCost> operations, const Budget& budget);

/// Returns nothing unless the cuts are allowed, and every stage fits.
std::optional<std::vector<StageCost>> costs_of_stages(std::span<const OperationCost> operations,
                                                      const Budget& budget, const Cuts& cuts);

}  // namespace yoke::trainer::pipeline
