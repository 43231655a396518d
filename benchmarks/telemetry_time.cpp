// Measures the overhead of telemetry on a synthetic training step of about a millisecond. Sync
// intervals that are timed as in the trainer alternate with untimed ones. It prints each interval's
// microseconds per step, as JSON. On a GPU, the step is a CUDA graph of 300 small kernels.

#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <optional>

#include "yoke/torch/device.hpp"
#include "yoke/torch/tensors.hpp"
#include "yoke/torch/timeline.hpp"

namespace {

using namespace yoke;

class SyntheticStep {
 public:
  SyntheticStep(World& world, c10::Device device, bool timed)
      : world_(world),
        timed_(timed),
        values_(at::zeros({device.is_cuda() ? 1 << 20 : 1 << 14}, device)),
        timeline_(device) {
    work();
    if (device.is_cuda()) graph_.emplace(timeline_, [&] { work(); });
  }

  double microseconds(Telemetry& telemetry) {
    constexpr int steps = 300;
    const double start = seconds_now();
    timeline_.start();
    for (int step = 0; step < steps; ++step) {
      values_.add_(1);
      end(Phase::data);
      if (graph_) {
        graph_->replay(world_.device());
      } else {
        work();
      }
    }
    if (timed_) telemetry.add({timeline_.take(), steps});
    synchronize(values_.device());
    return 1e6 * (seconds_now() - start) / steps;
  }

 private:
  void end(Phase phase) {
    if (timed_) timeline_.end(phase);
  }

  void work() {
    for (int kernel = 0; kernel < 300; ++kernel) values_.add_(1);
    end(Phase::compute);
    all_reduce(world_.device(), values_.zero_());
    end(Phase::exchange);
    values_.add_(1);
    end(Phase::update);
  }

  World& world_;
  bool timed_;
  at::Tensor values_;
  Timeline timeline_;
  std::optional<StepGraph> graph_;
};

int compare(World& world) {
  const auto device = prepare_device(world);
  leave_default_stream(device);
  Telemetry telemetry(world, "/nonexistent", 0);
  SyntheticStep timed(world, device, true);
  SyntheticStep untimed(world, device, false);
  std::vector<double> with;
  std::vector<double> without;
  const std::size_t intervals = device.is_cuda() ? 7 : 41;
  while (with.size() < intervals) {
    with.push_back(timed.microseconds(telemetry));
    without.push_back(untimed.microseconds(telemetry));
  }
  if (world.rank() == 0) fmt::print("{{\"timed\": {}, \"untimed\": {}}}\n", with, without);
  return 0;
}

}  // namespace

int main() { return run({}, compare); }
