#include "runtime/torch/parallel/stretches.hpp"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <utility>

namespace yoke::parallel {
namespace {

/// Of the program's lines between two epochs' batches, during which nothing can be saved or stopped.
constexpr double short_validation_seconds = 3;

}  // namespace

Stretches::Stretches(World& world, Keeper& keeper, const Replica& replica, const DataParallelOptions& options,
                     std::int64_t gradient_bytes)
    : world_(world),
      keeper_(keeper),
      no_loss_(at::full({}, NAN, at::TensorOptions(at::kDouble).device(replica.device()))),
      pacer_(world, keeper.folder(), {options.checkpoint_steps, options.checkpoint_period, options.requeue},
             course_.step, replica.parameter_count()),
      timeline_(replica.device()),
      telemetry_(world, keeper.folder().path(), course_.step,
                 {.names = {".global_batch", ".compress = true", "", ".checkpoint_period", ".out"},
                  .gradient_bytes = gradient_bytes,
                  .compressed = options.compress,
                  .times_loading = false},
                 options.trace) {
  keeper.folder().open_metrics(course_.step);
  keeper.publish("running", nullptr);
}

void Stretches::begin_epoch() {
  validation_seconds_ = epoch_ended_at_ > 0 ? seconds_now() - epoch_ended_at_ : 0;
  note_pause(Phase::validation);
  begin();
}

void Stretches::begin() {
  last_step_ = course_.step + pacer_.begin(course_.step);
  timeline_.start();
}

void Stretches::add_step(double rate, const at::Tensor& loss) {
  records_.push_back({course_.step, course_.epoch, course_.samples_seen, rate});
  losses_.push_back(loss.defined() ? loss : no_loss_);
}

/// Returns whether the last validation was long on any rank.
bool Stretches::end(bool epoch_is_over) {
  telemetry_.add({timeline_.take(), std::exchange(own_samples_, 0)});
  const auto losses = losses_.empty() ? at::Tensor() : at::stack(std::exchange(losses_, {})).cpu();
  for (std::size_t i = 0; i < records_.size(); ++i) {
    records_[i].loss = losses.const_data_ptr<double>()[i];
    keeper_.folder().add_step(records_[i]);
    course_.add_loss(records_[i].loss);
  }
  records_.clear();
  keeper_.folder().flush();
  std::vector was_long{validation_seconds_ > short_validation_seconds ? 1.0 : 0.0};
  const std::chrono::duration<double> then(epoch_is_over ? validation_seconds_ : 0);
  due_ = pacer_.end(course_.step, epoch_is_over, was_long, then);
  paused_at_ = seconds_now();
  return was_long[0] > 0;
}

void Stretches::end_if_due() {
  if (course_.step < last_step_) return;
  end(false);
  act(true);
  begin();
}

// What is due is best done after the validation, as the epoch is then whole; but the job may not last that long.
void Stretches::end_epoch(bool settled, const std::function<void()>& unify) {
  const bool long_validation = end(true);
  unify();
  if (long_validation) {
    act(settled);
  } else if (settled && (pacer_.stopping() || (due_.save && epoch_ended_at_ == 0))) {
    save(pacer_.stopping());
  }
  epoch_ended_at_ = seconds_now();
}

void Stretches::act(bool settled) {
  if (settled && pacer_.stopping()) {
    conclude("stopped");
    const auto advice = "To go on, run it again with the folder " + keeper_.folder().path().string();
    keeper_.release();
    pacer_.leave(course_.step, advice);
  }
  if (settled && due_.save) save(false);
  if (!std::exchange(due_.publish, false)) return;
  note_pause(Phase::validation);
  keeper_.publish("running", &telemetry_);
  note_pause(Phase::saving);
}

void Stretches::save(bool wait) {
  note_pause(Phase::validation);
  keeper_.save(wait, telemetry_);
  note_pause(Phase::saving);
}

void Stretches::conclude(const std::string& status) {
  save(true);
  keeper_.publish(status, &telemetry_);
  if (telemetry_.steps() == 0) return;
  for (const auto& line : telemetry_.verdict().lines) world_.say(line);
}

/// What has happened since the last stretch or pause is no part of the steps' time.
void Stretches::note_pause(Phase phase) {
  const double now = seconds_now();
  telemetry_.add_pause({phase, std::exchange(paused_at_, now), now});
}

}  // namespace yoke::parallel
