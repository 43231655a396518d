#pragma once

#include "runtime/torch/data_parallel/optimizers.hpp"
#include "runtime/torch/data_parallel/replica.hpp"
#include "runtime/training/callbacks.hpp"
#include "yoke/torch/timeline.hpp"

namespace yoke::data_parallel {

/// Shows the run controller a program's module and optimizers.
class ModuleCallbacks : public training::RunCallbacks {
 public:
  /// `buffer_weight` is this rank's, in the average of the buffers.
  ModuleCallbacks(World& world, Replica& replica, const Optimizers& optimizers,
                  const StoredState& state, double buffer_weight);

  Timeline& timeline() { return timeline_; }
  /// Records a training step. Its global loss is a double on the device, or undefined.
  void add_step(const at::Tensor& loss, bool replayed);

  void begin_interval() override { timeline_.start(); }
  training::IntervalResult end_interval() override;
  void on_last_batch() override { replica_.unify_buffers(buffer_weight_); }
  void synchronize() override { yoke::synchronize(replica_.device()); }
  std::string find_non_finite_parameter() override { return replica_.first_non_finite(); }
  std::string weights_digest() override { return replica_.digest_of_parameters(); }
  std::function<Checkpoint()> gather_checkpoint() override;
  std::function<std::string()> gather_model_file() override;
  std::string summary_keys() override;
  void say(const std::string& line) override { world_.say(line); }

 private:
  void warn_of_drift();

  World& world_;
  Replica& replica_;
  const Optimizers& optimizers_;
  const StoredState& state_;
  double buffer_weight_;
  Timeline timeline_;
  at::Tensor no_loss_;
  std::vector<at::Tensor> losses_;
  std::int64_t replayed_steps_ = 0;
  bool warned_of_drift_ = false;
};

}  // namespace yoke::data_parallel
