#include "runtime/torch/data_parallel/program_step.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include <utility>

#include "runtime/torch/step/numerics.hpp"
#include "runtime/training/policy.hpp"

namespace yoke::data_parallel {

ProgramStep::ProgramStep(World& world, const Replica& replica, const Optimizers& optimizers,
                         Timeline& timeline, bool compress)
    : world_(world),
      replica_(replica),
      optimizers_(optimizers),
      timeline_(timeline),
      reducer_(world, replica.parameters(), compress) {}

void ProgramStep::begin_batch(const Batch& batch, bool accumulating) {
  // Gradients that are accumulating are all-reduced before the ranks' weights change.
  if (accumulating && batch.size != batch_.size) all_reduce_gradients([] {});
  batch_ = batch;
  ++batches_;
  all_reduced_ = false;
}

std::optional<ProgramStep::Update> ProgramStep::end_batch() {
  timeline_.end(stepped_ ? Phase::update : Phase::compute);
  if (!std::exchange(stepped_, false)) return std::nullopt;
  return std::exchange(update_, {});
}

at::Tensor ProgramStep::backward(const at::Tensor& loss, bool retain_graph,
                                 const at::Tensor& scale) {
  require(!loss.defined() || loss.numel() == 1,
          "backward() takes one number, the mean loss of this rank's samples");
  all_reduce_gradients([&] {
    if (loss.defined() && batch_.weight > 0) loss.backward({}, retain_graph);
  });
  return all_reduce_loss(loss.defined() && scale.defined() ? loss.detach() / scale : loss);
}

at::Tensor ProgramStep::step(std::size_t optimizer, const Closure& closure) {
  if (!closure && !all_reduced_) all_reduce_gradients([] {});
  require(
      closure || !reducer_.has_local_gradients(),
      "a backward pass came after DataParallel's backward(), which must be the last before step()");
  auto loss = optimizers_.step(optimizer, closure, batch_.samples_seen, update_.learning_rate);
  require(all_reduced_,
          "the closure of step() must call DataParallel's backward(), and return what that gives");
  stepped_ = true;
  return loss;
}

at::Tensor ProgramStep::train_step(const std::vector<at::Tensor>& inputs,
                                   const DataParallel::LossFunction& loss, std::size_t loss_id,
                                   const TrainStepOptions& options) {
  require(!optimizers_.need_closure(), "train_step() cannot step LBFGS; give step() a closure");
  // No released result depends on this step, so by default it clips as the trainer does.
  const double max_norm = options.max_gradient_norm.value_or(
      training::default_max_gradient_norm({}, optimizers_.largest_factor()));
  require(max_norm >= 0, "train_step() takes a .max_gradient_norm from 0 up");
  if (!module_step_) module_step_.emplace(world_, replica_, reducer_, timeline_);

  open_all_reduce();
  const auto [own_loss, replayed] = module_step_->run(
      inputs, loss, {batches_, batch_.weight, batch_.full && options.cuda_graph, loss_id});
  close_all_reduce();
  update_.replayed = replayed;
  auto global_loss = all_reduce_loss(own_loss);
  if (max_norm > 0) clip_gradients(max_norm);
  for (std::size_t i = 0; i < optimizers_.count(); ++i) step(i, nullptr);
  return global_loss;
}

void ProgramStep::open_all_reduce() {
  require(!all_reduce_open_,
          "a backward pass has failed with an all-reduce under way, and the ranks cannot go on");
  all_reduce_open_ = true;
}

void ProgramStep::close_all_reduce() {
  all_reduce_open_ = false;
  all_reduced_ = true;
}

void ProgramStep::all_reduce_gradients(const std::function<void()>& backward_pass) {
  open_all_reduce();
  reducer_.arm(batch_.weight);
  backward_pass();
  timeline_.end(Phase::compute);
  reducer_.finish(batches_);
  timeline_.end(Phase::exchange);
  close_all_reduce();
}

/// Takes this rank's mean loss, which may be undefined, and returns that of the global batch.
at::Tensor ProgramStep::all_reduce_loss(const at::Tensor& own) {
  const auto wide = at::TensorOptions(at::kDouble).device(replica_.device());
  auto& loss = update_.loss;
  if (own.defined() && batch_.weight > 0) {
    loss = own.detach().reshape({}).to(wide) * batch_.weight;
  } else {
    loss = at::zeros({}, wide);
  }
  all_reduce(world_.device(), loss);
  const auto type = own.defined() ? own.scalar_type() : at::kFloat;
  return loss.to(type, /*non_blocking=*/false, /*copy=*/true);
}

void ProgramStep::clip_gradients(double max_norm) {
  std::vector<at::Tensor> gradients;
  for (const auto& parameter : replica_.parameters()) {
    if (parameter.grad().defined()) gradients.push_back(parameter.grad());
  }
  step::clip_gradient_norm(gradients, max_norm);
}

}  // namespace yoke::data_parallel
