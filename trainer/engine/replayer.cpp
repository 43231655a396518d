#include "trainer/engine/replayer.hpp"

#include <fmt/format.h>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

/// Gradients are regrouped in the second.
constexpr int runs_before_capture = 3;

}  // namespace

Replayer::Replayer(World& world, Timeline& timeline, c10::Device device)
    : world_(world), timeline_(timeline), device_(device) {}

at::Tensor Replayer::run(const RawBatch& input, const Step& step, const std::function<void()>& undo) {
  if (eager_runs_ == runs_before_capture && !graph_ && failure_.empty()) {
    capture(step);
    if (!graph_) undo();
  }
  if (!graph_) {
    input_ = input.to(device_);
    timeline_.end(Phase::data);
    eager_runs_ = std::min(eager_runs_ + 1, runs_before_capture);
    return step(input_);
  }
  input_.choices.copy_(input.choices, /*non_blocking=*/true);
  if (input.pixels.defined()) input_.pixels.copy_(input.pixels, /*non_blocking=*/true);
  timeline_.end(Phase::data);
  graph_->replay(world_.device());
  ++replays_;
  return loss_.clone();
}

void Replayer::capture(const Step& step) {
  std::string failure;
  try {
    graph_.emplace(timeline_, [&] { loss_ = step(input_); });
  } catch (const CaptureError& error) {
    failure = fmt::format("rank {} cannot capture the step: {}", world_.rank(), error.what());
  }
  for (const auto& theirs : world_.gather(failure)) {
    if (failure_.empty()) failure_ = theirs;
  }
  if (!failure_.empty()) forget();
  timeline_.end(Phase::compute);
}

void Replayer::forget() {
  synchronize(device_);
  loss_.reset();
  graph_.reset();
  eager_runs_ = 0;
}

}  // namespace yoke::trainer
