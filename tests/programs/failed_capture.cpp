// Every rank captures a training step with all-reduces in it as a CUDA graph, and rank 1
// invalidates its capture halfway. Afterwards eager work, random numbers and a new graph must all
// be correct.

#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>

#include <iostream>

#include "yoke/torch/device.hpp"
#include "yoke/torch/tensors.hpp"
#include "yoke/torch/timeline.hpp"

namespace {

int fail_a_capture(yoke::World& world) {
  const auto device = yoke::prepare_device(world);
  yoke::leave_default_stream(device);
  yoke::Timeline timeline(device);
  const auto early = at::ones({1000}, device);
  const auto late = at::ones({1000}, device);
  const auto step = [&](bool invalidate) {
    yoke::start_sum(world.device(), early.add_(at::rand({1000}, device).floor()));
    if (invalidate) (void)late.sum().item();
    yoke::all_reduce(world.device(), late);
    timeline.end(yoke::Phase::update);
  };
  timeline.start();
  step(false);
  try {
    const yoke::StepGraph graph(timeline, [&] { step(world.rank() == 1); });
  } catch (const yoke::CaptureError& error) {
    std::cout << "rank " << world.rank() << " failed: " << error.what() << std::endl;
  }
  step(false);
  yoke::StepGraph graph(timeline, [&] { step(false); });
  graph.replay(world.device());
  graph.replay(world.device());
  const auto spans = timeline.take().size();
  if (world.rank() == 0) {
    std::cout << spans << " steps gave " << early.mean().item() << " and " << late.mean().item()
              << std::endl;
  }
  return 0;
}

}  // namespace

int main() { return yoke::run({yoke::Device::cuda}, fail_a_capture); }
