#include "trainer/drivers/driver.hpp"

#include <ATen/ops/stack.h>

#include "runtime/torch/device/memory.hpp"

namespace yoke::trainer {

training::IntervalResult Driver::end_interval() {
  // The losses are stacked before the host waits, so that the device need not wait for it.
  const auto stacked = losses_.empty() ? at::Tensor() : at::stack(std::exchange(losses_, {}));
  training::IntervalResult result{{timeline_.take()}};
  if (!stacked.defined()) return result;
  const auto on_host = stacked.to(at::kCPU, at::kDouble);
  std::copy_n(on_host.const_data_ptr<double>(), on_host.numel(), std::back_inserter(result.losses));
  if (job_.data.files) {
    std::tie(result.timing.reading, result.timing.decoding) = job_.data.files->take_times();
  }
  return result;
}

void Driver::prepare_loss(ClassificationLoss& loss, int ranks) const {
  loss.set_sample_weight(ranks / static_cast<double>(settings_.global_batch));
  if (settings_.balanced_classes) loss.balance_classes(job_.data);
}

Samples Driver::epoch_order() const {
  auto order = shuffled(job_.epoch_size(), {static_cast<std::uint64_t>(settings_.seed),
                                            static_cast<std::uint64_t>(train_.epoch), 0});
  for (auto& index : order) index = job_.data.train[index];
  return order;
}

std::deque<Samples> Driver::rest_of_epoch(const std::function<Range(std::int64_t batch)>& own) {
  const auto size = job_.epoch_size();
  const auto order = epoch_order();
  std::deque<Samples> batches;
  micro_batches_.clear();
  for (auto position = train_.position; position < size; position += settings_.global_batch) {
    const auto [first, count] = own(std::min(settings_.global_batch, size - position));
    const auto samples = std::span(order).subspan(position + first, count);
    micro_batches_.push_back(append_micro_batches(batches, samples, settings_.micro_batch));
  }
  return batches;
}

Classifier::Step Driver::step_after(std::int64_t steps) const {
  const auto& schedule = settings_.schedule;
  const auto done =
      train_.epoch * job_.epoch_size() + train_.position + steps * settings_.global_batch;
  return {.number = train_.step + steps,
          .shard = world_.rank(),
          .learning_rate = schedule.rate_after(done),
          .run_fraction = static_cast<double>(done) / static_cast<double>(schedule.total_samples)};
}

NamedTensors Driver::mean_over_ranks(const Optimizer& optimizer) {
  const OnTheHost on_the_host;
  auto state = optimizer.state();
  for (auto& [name, tensor] : state) {
    if (!tensor.is_floating_point()) continue;
    tensor = tensor.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
    all_reduce(world_.host(), tensor);
    tensor.div_(world_.size());
  }
  return state;
}

}  // namespace yoke::trainer
