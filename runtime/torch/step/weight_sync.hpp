#pragma once

#include <optional>

#include "runtime/torch/step/adasum.hpp"

namespace yoke::step {

/// Brings ranks that step their own optimizers back to the same weights. It combines how far each
/// has moved since the last time: by their mean, which is local SGD, or by Adasum.
class WeightSync {
 public:
  enum class Rule : std::uint8_t { mean, mean_in_bfloat16, adasum };

  WeightSync(comm::Group& group, std::vector<at::Tensor> parameters, Rule rule);

  /// Takes the present weights, which must be the same on all ranks, as the common ones.
  void start() const { common_.copy_from(parameters_); }
  /// Collective. It does not wait for the device.
  void synchronize() const;

 private:
  comm::Group& group_;
  std::vector<at::Tensor> parameters_;
  Rule rule_;
  FlatTensors common_, moved_;
  std::optional<Adasum> adasum_;
};

/// Collective: sums a dense tensor over the ranks, in bfloat16 on the way if it is to `compress`.
void sum_over(Communicator& ranks, const at::Tensor& tensor, bool compress);

}  // namespace yoke::step
