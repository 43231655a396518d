#pragma once

#include "runtime/torch/data_parallel/program.hpp"
#include "runtime/torch/data_parallel/stored_state.hpp"
#include "yoke/torch/data_parallel.hpp"

namespace yoke::data_parallel {

/// Scales the learning rates of a program's own optimizers, of any type, and stores their state.
class Optimizers {
 public:
  Optimizers(std::vector<ProgramOptimizer*> all, const DataParallelOptions& options);

  [[nodiscard]] std::size_t count() const { return all_.size(); }
  /// Returns their tensors, under names such as "optimizer0.group0.3".
  [[nodiscard]] TensorList parameters() const;
  [[nodiscard]] Listing listing() const;
  /// Returns the learning rate of each optimizer's groups. An optimizer may not tell any.
  [[nodiscard]] std::vector<std::vector<double>> learning_rates() const;
  /// Returns whether any of them cannot step without a closure.
  [[nodiscard]] bool need_closure() const;

  /// Settles the scaling, and returns a line on it for each optimizer. Throws
  /// std::invalid_argument if one cannot be scaled.
  std::vector<std::string> scale_for(const StoredState& run);
  /// Returns the scaled learning rate with which the first optimizer's first group starts.
  [[nodiscard]] double peak_learning_rate() const { return peak_learning_rate_; }
  /// Returns the most by which any learning rate is scaled.
  [[nodiscard]] double largest_factor() const;

  /// Steps one optimizer, and sets `learning_rate` to that which its first group had. Throws
  /// std::logic_error if there is none with that index, or it has been given more parameters.
  at::Tensor step(std::size_t index, const Closure& closure, std::int64_t samples_seen,
                  double& learning_rate) const;

  /// Returns each optimizer's state, under names that begin with its index.
  [[nodiscard]] NamedTensors state() const;
  /// Loads such a state. A schedule may have moved the learning rates since they were
  /// `first_rates`. `notes` gets a line for one that the program now starts elsewhere.
  void restore(const NamedTensors& state, const std::vector<std::vector<double>>& first_rates,
               c10::Device device, std::vector<std::string>& notes) const;

 private:
  std::vector<ProgramOptimizer*> all_;
  const DataParallelOptions& options_;
  std::vector<std::vector<std::size_t>> group_sizes_;
  std::vector<Schedule> factors_;
  double peak_learning_rate_ = 0;
};

}  // namespace yoke::data_parallel
