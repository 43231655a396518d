#pragma once

#include <map>

#include "trainer/pipeline/profile.hpp"

namespace yoke::trainer::pipeline {

/// Says which stage runs each operation of a network, and which has each tensor.
class Placement {
 public:
  /// `inference` is that pass's profile. Throws std::invalid_argument if inference uses the weights
  /// in another order than training does.
  Placement(const Network& network, const Cuts& cuts, std::span<const OperationCost> inference);

  [[nodiscard]] const PassOutline& outline(Mode mode) const { return pass(mode).outline; }
  [[nodiscard]] Range operations(Mode mode, int stage) const;
  /// Returns the slots that a stage receives. For one past the last, these are the outputs.
  [[nodiscard]] const std::vector<std::size_t>& slots_into(Mode mode, int stage) const {
    return pass(mode).slots[stage];
  }

  /// Returns all that a stage reads, in either pass.
  [[nodiscard]] std::vector<at::Tensor> tensors_of(int stage) const;
  /// Returns the stage that updates a tensor. If none does, that is the first.
  [[nodiscard]] int owner_of(const at::Tensor& tensor) const;

 private:
  struct Pass {
    PassOutline outline;
    std::vector<std::int64_t> bounds{0};  ///< Each stage begins at one, and ends at the next.
    std::vector<std::vector<std::size_t>> slots{};
  };

  [[nodiscard]] const Pass& pass(Mode mode) const {
    return mode == Mode::training ? training_ : inference_;
  }
  void cut_inference(const Parameters& parameters, std::span<const OperationCost> costs);

  Pass training_, inference_;
  std::map<const c10::TensorImpl*, int> owners_;
};

}  // namespace yoke::trainer::pipeline
