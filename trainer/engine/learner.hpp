#pragma once

#include "trainer/engine/feeder.hpp"
#include "trainer/engine/network.hpp"
#include "trainer/engine/replayer.hpp"
#include "trainer/settings.hpp"
#include "yoke/torch/gradients.hpp"
#include "yoke/torch/optimizer.hpp"

namespace yoke::trainer {

/// The training step.
class Learner {
 public:
  struct Step {
    std::int64_t number = 0;
    std::int64_t pieces = 1;  ///< batches to take from the feeder
    double rate = 0;
    double run_fraction = 0;
    /// The same on all ranks: each has its usual share of the samples, in one piece, and none has no sample.
    bool regular = false;
  };

  struct Outcome {
    at::Tensor loss;  ///< summed over this rank's samples, and still on the device
    std::int64_t samples = 0;
  };

  /// `settings` may change until begin(). With `use_graph`, regular steps are replayed from a CUDA graph.
  Learner(World& world, Network& network, Feeder& feeder, const Settings& settings, c10::Device device, bool use_graph);

  /// Before the first step.
  void begin();
  /// Collective.
  Outcome step(const Step& step);

  /// Times forward and backward passes over `count` made-up samples, on this rank alone, and changes nothing.
  /// Returns seconds for one, or nothing if they do not fit in memory.
  std::optional<double> rehearse(std::int64_t count, bool precisely);

  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }
  /// The steps end their phases on it.
  Timeline& timeline() { return timeline_; }
  /// Null if no graph is used.
  Replayer* replayer() { return replayer_ ? &*replayer_ : nullptr; }

 private:
  void set_inputs(const Step& step);
  bool is_whole_everywhere(const RawBatch& raw);
  at::Tensor learn_from(const Batch& batch, const Pass& pass);
  at::Tensor learn_piece(const RawBatch& on_device, bool last);
  void update();
  double time_passes(const Batch& batch, bool precisely);

  World& world_;
  Network& network_;
  Feeder& feeder_;
  const Settings& settings_;
  c10::Device device_;
  GradientSum gradients_;
  Optimizer optimizer_;
  at::Tensor no_loss_;
  /// What varies is on the device, where a graph finds it.
  at::Tensor sample_weight_, rate_, run_fraction_;
  Timeline timeline_;
  std::optional<Replayer> replayer_;
};

}  // namespace yoke::trainer
