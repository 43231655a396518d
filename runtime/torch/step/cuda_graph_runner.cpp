#include "runtime/torch/step/cuda_graph_runner.hpp"

#include <ATen/autocast_mode.h>
#include <fmt/format.h>

#include "yoke/torch/device.hpp"

namespace yoke::step {
namespace {

/// The Reducer lays its buckets out anew in the second of these.
constexpr int eager_steps_before_capture = 3;

}  // namespace

Tensors to_device(const Tensors& tensors, c10::Device device) {
  Tensors moved;
  for (const auto& tensor : tensors) moved.push_back(tensor.to(device, /*non_blocking=*/true));
  return moved;
}

bool can_use_cuda_graphs(World& world) {
  return world.cuda_device() && world.device().backend() == "nccl";
}

CudaGraphRunner::CudaGraphRunner(World& world, Timeline& timeline, c10::Device device)
    : world_(world), timeline_(timeline), device_(device) {}

at::Tensor CudaGraphRunner::run(const MicroBatches& inputs, const Step& step,
                                const std::function<void()>& undo) {
  if (eager_steps_ == eager_steps_before_capture && !graph_ && failure_.empty()) {
    capture(inputs, step);
    if (!graph_) undo();
  }
  if (!graph_) {
    eager_steps_ = std::min(eager_steps_ + 1, eager_steps_before_capture);
    return step(inputs, /*capturing=*/false);
  }
  for (std::size_t batch = 0; batch < inputs.size(); ++batch) {
    for (std::size_t i = 0; i < inputs[batch].size(); ++i) {
      graph_inputs_[batch][i].copy_(inputs[batch][i], /*non_blocking=*/true);
    }
  }
  timeline_.end(Phase::data);
  graph_->replay(world_.device());
  ++replays_;
  return graph_loss_.clone();
}

void CudaGraphRunner::capture(const MicroBatches& inputs, const Step& step) {
  // The graph must not read casts that were cached before it, and no eager step those that it has
  // only recorded.
  at::autocast::clear_cache();
  std::string failure;
  try {
    // Each replay writes over these, so they must not be the caller's own.
    for (const auto& batch : inputs) {
      auto& copies = graph_inputs_.emplace_back();
      for (const auto& input : batch) {
        copies.push_back(input.to(device_, /*non_blocking=*/true, /*copy=*/true));
      }
    }
    graph_.emplace(timeline_, [&] { graph_loss_ = step(graph_inputs_, /*capturing=*/true); });
  } catch (const CaptureError& error) {
    failure = error.what();
  } catch (const c10::OutOfMemoryError&) {
    failure = "its inputs do not fit in memory all at once";
  }
  if (!failure.empty()) {
    failure = fmt::format("rank {} cannot capture the training step: {}", world_.rank(), failure);
  }
  at::autocast::clear_cache();
  for (const auto& theirs : world_.gather(failure)) {
    if (failure_.empty()) failure_ = theirs;
  }
  if (!failure_.empty()) reset();
  timeline_.end(Phase::compute);
}

void CudaGraphRunner::reset() {
  if (graph_) synchronize(device_);
  graph_loss_.reset();
  graph_.reset();
  graph_inputs_.clear();
  eager_steps_ = 0;
}

}  // namespace yoke::step
