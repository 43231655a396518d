#pragma once

#include "trainer/engine/feeder.hpp"
#include "trainer/engine/network.hpp"
#include "trainer/engine/stopwatch.hpp"
#include "trainer/settings.hpp"
#include "yoke/torch/gradients.hpp"
#include "yoke/torch/optimizer.hpp"

namespace yoke::trainer {

c10::ScalarType type_of(Precision precision);

/// The training step.
class Learner {
 public:
  struct Step {
    std::int64_t number = 0;
    std::int64_t pieces = 1;  ///< batches to take from the feeder
    double rate = 0;
    double run_fraction = 0;
    Stopwatch* own_work = nullptr;  ///< if set, stopped where the rank begins to wait for the others
  };

  struct Outcome {
    at::Tensor loss;  ///< summed over this rank's samples, and still on the device
    std::int64_t samples = 0;
  };

  /// `settings` may change until the first step.
  Learner(World& world, Network& network, Feeder& feeder, const Settings& settings, c10::Device device);

  /// Collective.
  Outcome step(const Step& step);

  /// Times forward and backward passes over `count` made-up samples, on this rank alone, and changes nothing.
  /// Returns seconds for one, or nothing if they do not fit in memory.
  std::optional<double> rehearse(std::int64_t count, bool precisely);

  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }

 private:
  at::Tensor learn_from(const Batch& batch, const Pass& pass);

  World& world_;
  Network& network_;
  Feeder& feeder_;
  const Settings& settings_;
  c10::Device device_;
  GradientSum gradients_;
  Optimizer optimizer_;
  at::Tensor no_loss_, sample_weight_;
};

}  // namespace yoke::trainer
