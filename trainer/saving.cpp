// What a session writes: checkpoints, the model and the summary.

#include <ATen/ops/empty.h>

#include "trainer/session.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

void Session::with_common_statistics(const std::function<void()>& use) {
  const auto& statistics = network->statistics();
  const auto own = statistics.clone();
  if (world.size() > 1 && !state.settings.sync_bn) {
    // By their share of the samples, as a rank that has none has learnt nothing.
    const auto batch = std::min(state.settings.global_batch, std::ssize(data.train));
    statistics.mul_(static_cast<double>(report.shares.part(batch, world.rank()).count) / static_cast<double>(batch));
    all_reduce(world.device(), statistics);
  }
  // An aborted collective releases its stream with the sum undone. The barrier then throws, before anything is saved.
  synchronize(device);
  world.device().barrier();
  use();
  statistics.copy_(own);
}

void Session::save_checkpoint(bool wait) {
  world.progress("a save", state.step);
  const auto own = network->statistics().cpu();
  TensorFile file{{{"rank_statistics", at::empty({world.size(), own.size(0), own.size(1)})}}, {}};
  world.host().all_gather(own.data_ptr(), file.tensors["rank_statistics"].data_ptr(), own.nbytes(), nullptr);
  for (const auto& [name, tensor] : learner->optimizer().state()) file.tensors["optimizer." + name] = tensor;
  for (const auto& [name, tensor] : network->state(state.step)) file.tensors["model." + name] = tensor;
  with_common_statistics([&] {
    folder.save([&] { return Checkpoint{state.step, to_text(state), encode_safetensors(file)}; }, wait,
                state.best_step);
  });
}

void Session::publish(const std::string& status, const Telemetry* telemetry) {
  world.progress("a save", state.step);
  auto summary = summary_of(status, state, report);
  summary.telemetry = telemetry;
  if (status == "done" || status == "stopped") {
    summary.digests = world.gather(digest(network->parameters()));
    with_common_statistics([&] {
      folder.write(RunFolder::model_file, [&] { return encode_weights(network->state(state.step), state.card); });
    });
  }
  folder.write(RunFolder::summary_file, [&] { return to_json(world, summary); });
}

}  // namespace yoke::trainer
