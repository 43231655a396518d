#pragma once

#include "trainer/graph/parameters.hpp"

namespace yoke::trainer {

/// An exponential moving average of a model's trained parameters and statistics.
///
/// It starts from zero and is divided by the weight that it has gathered, as Adam's moments are. So
/// it does not lean towards the first weights, and its update is the same in every step, as a CUDA
/// graph needs.
class WeightAverage {
 public:
  WeightAverage(const Parameters& parameters, double decay);

  void update();

  /// Returns the average of a trained parameter or of all the statistics. Any other tensor is
  /// returned as it is, and so are these before the first update.
  [[nodiscard]] at::Tensor of(const at::Tensor& tensor) const;

  /// Puts the averages in the model's place while `work` runs.
  void lend(const std::function<void()>& work) const;

  /// Returns what is the same on all ranks, to be saved or overwritten.
  [[nodiscard]] const NamedTensors& common_state() const { return common_state_; }
  /// Returns the rest, which is this rank's own.
  [[nodiscard]] const at::Tensor& statistics_state() const { return sums_.front(); }

 private:
  double decay_;
  std::vector<at::Tensor> values_, sums_;  ///< The last value is a one, whose sum is the weight.
  NamedTensors common_state_;
};

}  // namespace yoke::trainer
