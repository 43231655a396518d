#pragma once

#include <functional>

#include "trainer/cli/run_state.hpp"
#include "trainer/data/data_loader.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer {

/// Runs a network without training it. Each rank takes its own part of the samples, so each sample
/// is seen exactly once.
struct Evaluation {
  using Consumer = std::function<bool(const Samples& samples, const at::Tensor& labels,
                                      const at::Tensor& logits)>;
  /// Does what for_each() does, where no rank has the whole network.
  using Pass = std::function<bool(const Samples& samples, const Consumer& use,
                                  const std::function<bool()>& interrupted)>;

  World& world;
  const Network& network;
  DataLoader& loader;
  const kernels::KernelSet& kernels;
  std::int64_t batch_size = 1;
  Precision precision = Precision::fp32;
  Pass through_pipeline{};

  /// Hands each of this rank's batches to `use`. It gives up, and returns false, once `use` does.
  [[nodiscard]] bool for_each(const Samples& samples, const Consumer& use) const;

  /// Collective: returns the seconds that the slowest rank takes for a batch of noise, or infinity
  /// if that does not fit.
  [[nodiscard]] double time_a_batch() const;

  /// It is the same on all ranks. There is no score after a failure or an interruption.
  struct Result {
    Score score{};
    ClassScores classes{};
    std::string failure{};  ///< This is what a rank threw, so that the caller can save first.
    bool interrupted = false;
    bool overflowed = false;  ///< Some outputs were not finite, and count as wrong.
  };

  /// Collective. It gives up once any rank is `interrupted`.
  [[nodiscard]] Result score(const Samples& samples, std::int64_t classes,
                             const std::function<bool()>& interrupted) const;
};

/// Returns what to say of outputs that are not finite.
std::string describe_overflow(Precision precision);

}  // namespace yoke::trainer
