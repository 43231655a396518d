#include "runtime/torch/step/train_step.hpp"

#include <utility>

namespace yoke::step {
namespace {

at::Tensor plus(const at::Tensor& sum, const at::Tensor& loss) {
  return sum.defined() ? sum.add(loss) : loss;
}

}  // namespace

at::Tensor forward_backward(const LossFunction& loss, const Tensors& inputs) {
  auto [reported, objective, gradient] = loss(inputs);
  if (objective.defined()) objective.backward(gradient);
  return std::move(reported);
}

TrainStep::TrainStep(World& world, c10::Device device, Timeline& timeline, Hooks hooks,
                     bool use_graph)
    : world_(world), device_(device), timeline_(timeline), hooks_(std::move(hooks)) {
  if (use_graph) graph_runner_.emplace(world, timeline, device);
}

void TrainStep::accumulate(const Tensors& inputs, const LossFunction& loss) {
  step_loss_ = plus(step_loss_, compute(copy_in(inputs), loss));
}

at::Tensor TrainStep::run(const MicroBatches& inputs, const LossFunction& loss, bool replayable) {
  if (!graph_runner_ || !replayable) return finish(inputs, loss, /*capturing=*/false);
  const auto whole_step = [&](const MicroBatches& batches, bool capturing) {
    return finish(batches, loss, capturing);
  };
  return graph_runner_->run(inputs, whole_step, hooks_.clear_gradients);
}

Tensors TrainStep::copy_in(const Tensors& inputs) {
  auto on_device = to_device(inputs, device_);
  timeline_.end(Phase::data);
  return on_device;
}

at::Tensor TrainStep::compute(const Tensors& on_device, const LossFunction& loss) {
  auto reported = forward_backward(loss, on_device);
  timeline_.end(Phase::compute);
  world_.progress();
  return reported;
}

at::Tensor TrainStep::finish(const MicroBatches& inputs, const LossFunction& loss, bool capturing) {
  auto reported = std::exchange(step_loss_, at::Tensor());
  for (const auto& batch : inputs) {
    const auto on_device = capturing ? batch : copy_in(batch);
    if (&batch == &inputs.back()) hooks_.arm_all_reduce();
    reported = plus(reported, compute(on_device, loss));
  }
  hooks_.finish_all_reduce(capturing);
  timeline_.end(Phase::exchange);
  if (hooks_.update) {
    hooks_.update();
    hooks_.clear_gradients();
    timeline_.end(Phase::update);
  }
  return reported;
}

}  // namespace yoke::step
