#pragma once

#include <functional>

#include "trainer/engine/feeder.hpp"
#include "trainer/engine/network.hpp"
#include "trainer/run/run_state.hpp"

namespace yoke::trainer {

/// Runs a network without training it. Each rank takes its own part of the samples, so each is seen exactly once.
struct Evaluation {
  World& world;
  const Network& network;
  Feeder& feeder;
  std::int64_t batch = 1;
  Precision precision = Precision::fp32;

  /// Hands each of this rank's batches to `use`, with its logits. Gives up, and returns false, once `use` does.
  bool for_each(const Samples& samples, const std::function<bool(const Batch&, const at::Tensor&)>& use) const;

  /// Collective. Nothing if any rank was `interrupted`.
  [[nodiscard]] std::optional<Score> score(const Samples& samples, const std::function<bool()>& interrupted) const;
};

}  // namespace yoke::trainer
