#pragma once

#include <unordered_set>

#include "runtime/torch/parallel/course.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke::parallel {

/// One rank's copy of a module's tensors. Parameters are the same on all ranks; buffers may drift apart for a while.
class Replica {
 public:
  using Named = std::vector<std::pair<std::string, at::Tensor>>;

  /// Those of `optimized` that the module does not hold count as its parameters too.
  Replica(World& world, const torch::nn::Module& module, const Named& optimized);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] c10::Device device() const { return device_; }
  /// Each once, however many names it has.
  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return distinct_; }
  [[nodiscard]] std::int64_t parameter_count() const;
  /// Whether it is, or lists, one of the parameters.
  [[nodiscard]] bool is_used_by(const c10::IValue& input) const;

  /// Throws std::invalid_argument for a tensor that cannot be summed or stored.
  void check() const;
  /// What a checkpoint must match; `with_layout`, what another rank must.
  [[nodiscard]] Listing listing(bool with_layout) const;
  [[nodiscard]] Listing list_frozen() const;

  /// From what state() gave. With `own_buffers`, on as many ranks.
  void restore(const NamedTensors& state, bool own_buffers);
  [[nodiscard]] std::string digest_of_parameters() const;

  // Collective:

  void copy_from_rank_0();
  /// Floating-point buffers become the ranks' mean, and the others rank 0's.
  void unify_buffers();
  /// As "model.NAME", with such unified buffers; and as "rank_buffers.NAME", every rank's own where they differ.
  [[nodiscard]] NamedTensors state() const;
  /// The first parameter that is not the same on all ranks, or nothing.
  [[nodiscard]] std::string first_drifted() const;
  /// The first that has a NaN on this rank, or nothing. Not collective.
  [[nodiscard]] std::string first_ruined() const;

 private:
  [[nodiscard]] Named buffers() const;
  [[nodiscard]] Named differing(Named tensors) const;
  [[nodiscard]] at::Tensor from_rank_0(const at::Tensor& tensor) const;
  [[nodiscard]] at::Tensor common_value(const at::Tensor& buffer) const;

  World& world_;
  const torch::nn::Module& module_;
  c10::Device device_;
  Named named_;
  std::vector<at::Tensor> distinct_;
  std::unordered_set<const void*> known_;
};

}  // namespace yoke::parallel
