#pragma once

#include <unordered_set>

#include "runtime/torch/data_parallel/program.hpp"
#include "runtime/torch/data_parallel/stored_state.hpp"

namespace yoke::data_parallel {

/// One rank's copy of a module's tensors. Parameters are the same on all ranks. Buffers may drift
/// apart for a while.
class Replica {
 public:
  using Named = TensorList;

  /// The `optimized` tensors count as parameters too, if the module does not hold them.
  Replica(World& world, ProgramModel& model, const Named& optimized);

  [[nodiscard]] std::string name() const { return model_.name(); }
  [[nodiscard]] c10::Device device() const { return device_; }
  /// Returns each parameter once, however many names it has.
  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return distinct_; }
  [[nodiscard]] std::int64_t parameter_count() const;
  /// Returns whether an operator's input is one of the parameters, or lists one.
  [[nodiscard]] bool is_used_by(const c10::IValue& input) const;

  /// Throws std::invalid_argument for a tensor that cannot be all-reduced or stored. It also notes
  /// the parameters that the program has made infinite, as it may a mask.
  void check();
  /// Returns what a checkpoint must match, or `with_layout`, what another rank must.
  [[nodiscard]] Listing listing(bool with_layout) const;
  [[nodiscard]] Listing list_frozen() const;
  /// Returns numbers that change when the module would no longer do what a CUDA graph captured.
  [[nodiscard]] std::vector<std::int64_t> signature() const;

  /// Returns "extra.NAME" with whatever else the program keeps in a checkpoint.
  [[nodiscard]] NamedTensors extra_state() const;
  /// Loads what that and state() gave. `own_buffers` says that the number of ranks is the same.
  void restore(const NamedTensors& state, bool own_buffers);
  [[nodiscard]] std::string digest_of_parameters() const;
  /// Returns the name of a parameter that has become NaN or infinite on this rank, or "".
  [[nodiscard]] std::string first_non_finite() const;

  // The rest is collective. A `weight` is this rank's, in the average of the buffers.

  void copy_from_rank_0();
  /// Makes floating-point buffers the ranks' average, and the others rank 0's.
  void unify_buffers(double weight);
  /// Returns "model.NAME" with buffers that are unified in that way, and "rank_buffers.NAME" with
  /// every rank's own where they differ.
  [[nodiscard]] NamedTensors state(double weight) const;
  /// Returns the name of the first parameter that is not the same on all ranks, or "".
  [[nodiscard]] std::string first_drifted() const;

 private:
  [[nodiscard]] Named buffers() const { return model_.buffers(); }
  [[nodiscard]] Named differing(Named tensors) const;
  [[nodiscard]] at::Tensor from_rank_0(const at::Tensor& tensor) const;
  [[nodiscard]] at::Tensor common_value(const at::Tensor& buffer, double weight) const;

  World& world_;
  ProgramModel& model_;
  std::vector<at::Tensor> first_buffers_;  ///< They follow a resize_() or a set_data().
  c10::Device device_;
  Named named_;
  std::vector<at::Tensor> distinct_;
  std::unordered_set<const void*> known_;
  std::unordered_set<std::string> infinite_by_design_;
};

}  // namespace yoke::data_parallel
