#pragma once

#include "runtime/torch/parallel/course.hpp"
#include "yoke/torch/tensors.hpp"

namespace yoke::parallel {

/// A program's own optimizers, of any type: their rates, and their state.
class Optimizers {
 public:
  Optimizers(DataParallel::Optimizers all, const DataParallelOptions& options);

  /// Each one's tensors, under names such as "optimizer0.group0.3".
  [[nodiscard]] std::vector<std::pair<std::string, at::Tensor>> parameters() const;
  [[nodiscard]] Listing listing() const;
  /// Of each one's groups, as they are now. Empty for one that does not tell.
  [[nodiscard]] std::vector<std::vector<double>> rates() const;

  /// Settles the scaling, and returns a line on it for each. Throws std::invalid_argument if one cannot be scaled.
  std::vector<std::string> scale_for(const Course& course);
  /// Of the first one's first group, at the start.
  [[nodiscard]] double peak_rate() const { return peak_rate_; }

  /// Sets `rate` to that which the first group had. Throws std::logic_error for an optimizer that is not one of these,
  /// or has been given more parameters.
  at::Tensor step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure,
                  std::int64_t samples_seen, double& rate) const;

  /// What each one's save() writes, as bytes.
  [[nodiscard]] NamedTensors state() const;
  /// Their options stay the program's, except for the rates, which a schedule may have moved since they were
  /// `first_rates`. Adds a line to `notes` for a rate that the program now starts elsewhere.
  void restore(const NamedTensors& state, const std::vector<std::vector<double>>& first_rates, c10::Device device,
               std::vector<std::string>& notes) const;

 private:
  DataParallel::Optimizers all_;
  const DataParallelOptions& options_;
  std::vector<std::vector<std::size_t>> group_sizes_;
  std::vector<Schedule> factors_;
  double peak_rate_ = 0;
};

}  // namespace yoke::parallel
