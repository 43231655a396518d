#include "runtime/torch/step/train_step.hpp"

#include <utility>

namespace yoke::step {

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
  add_loss(compute(copy_in(inputs), loss));
}

at::Tensor TrainStep::run(const Tensors& inputs, const LossFunction& loss, bool replayable) {
  if (graph_runner_ && replayable) {
    const auto whole_step = [&](const Tensors& on_device, bool capturing) {
      return finish(on_device, loss, capturing);
    };
    return graph_runner_->run(inputs, whole_step, hooks_.clear_gradients);
  }
  add_loss(finish(copy_in(inputs), loss, /*capturing=*/false));
  return std::exchange(step_loss_, at::Tensor());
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

at::Tensor TrainStep::finish(const Tensors& on_device, const LossFunction& loss, bool capturing) {
  hooks_.arm_all_reduce();
  auto reported = compute(on_device, loss);
  hooks_.finish_all_reduce(capturing);
  timeline_.end(Phase::exchange);
  if (hooks_.update) {
    hooks_.update();
    hooks_.clear_gradients();
    timeline_.end(Phase::update);
  }
  return reported;
}

void TrainStep::add_loss(const at::Tensor& loss) {
  step_loss_ = step_loss_.defined() ? step_loss_.add(loss) : loss;
}

}  // namespace yoke::step
