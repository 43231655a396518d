// How a Classifier finds out whether a batch fits in memory, and how long its passes take.

#include <ATen/ops/empty.h>

#include <cmath>

#include "trainer/tasks/classifier.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {

std::optional<double> Classifier::probe_batch(std::int64_t samples, bool precisely) {
  double seconds = probe_alone(samples, precisely).value_or(INFINITY);
  world_.host().all_reduce({&seconds, 1, DataType::float64}, Reduction::max, nullptr);
  if (!std::isfinite(seconds)) return std::nullopt;
  return seconds;
}

std::optional<double> Classifier::probe_alone(std::int64_t samples, bool precisely) {
  const auto& parameters = network_.parameters;
  const auto buffers = parameters.copy_buffers();
  std::optional<double> seconds;
  try {
    const auto batch = loader_.noise(samples);
    // A real step also holds gradients that accumulate, and batches on their way. It needs slack.
    const auto batch_bytes = static_cast<std::int64_t>(batch.images.nbytes());
    const auto spare = device_memory_limit() / 32 +
                       parameters.count() * std::int64_t{sizeof(float)} +
                       batch_bytes * (settings_.sync_bn ? 8 : 1);
    const auto ballast = at::empty({spare}, zero_.options().dtype(at::kByte));
    seconds = time_passes(batch, precisely);
  } catch (const c10::OutOfMemoryError&) {
    seconds.reset();
  } catch (const c10::Error& error) {
    if (samples == 1 || !is_out_of_memory(error)) throw;
  }
  clear_gradients();
  parameters.restore_buffers(buffers);
  return seconds;
}

/// Returns the shortest time of several passes, which are made as the training steps will be.
double Classifier::time_passes(const Batch& batch, bool precisely) {
  const auto pass = [&] {
    step::forward_backward([&](const auto& /*inputs*/) { return cross_entropy(batch, {}); }, {});
    clear_gradients();
  };
  std::optional<StepGraph> graph;
  const auto timed = [&] {
    const double start = seconds_now();
    if (graph) {
      graph->replay(world_.device());
    } else {
      pass();
    }
    synchronize(device_);
    world_.progress();
    return seconds_now() - start;
  };
  double best = timed();  // The first pass also chooses the kernels.
  if (!precisely) return best;
  try {
    if (graph_runner() != nullptr) graph.emplace(timeline_, pass);
  } catch (const CaptureError&) {
    clear_gradients();
  }
  const double enough = seconds_now() + 0.1;
  for (int passes = 0; passes < 3 || seconds_now() < enough; ++passes) {
    best = std::min(best, timed());
  }
  return best;
}

}  // namespace yoke::trainer
