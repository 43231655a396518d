#include "runtime/torch/data_parallel/module_callbacks.hpp"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

namespace yoke::data_parallel {

ModuleCallbacks::ModuleCallbacks(World& world, Replica& replica, const Optimizers& optimizers,
                                 const StoredState& state, double buffer_weight)
    : world_(world),
      replica_(replica),
      optimizers_(optimizers),
      state_(state),
      buffer_weight_(buffer_weight),
      timeline_(replica.device()),
      no_loss_(at::zeros({}, at::TensorOptions(at::kDouble).device(replica.device()))) {}

void ModuleCallbacks::add_step(const at::Tensor& loss, bool replayed) {
  if (replayed) ++replayed_steps_;
  losses_.push_back(loss.defined() ? loss : no_loss_);
}

training::IntervalResult ModuleCallbacks::end_interval() {
  training::IntervalResult result{{timeline_.take()}, std::vector<double>(losses_.size())};
  // Every rank has the whole loss already, so only one may add it.
  if (world_.rank() == 0 && !losses_.empty()) {
    const auto on_host = at::stack(losses_).cpu();
    std::copy_n(on_host.const_data_ptr<double>(), losses_.size(), result.losses.begin());
  }
  losses_.clear();
  return result;
}

void ModuleCallbacks::warn_of_drift() {
  if (warned_of_drift_) return;
  const auto name = replica_.first_drifted();
  if (name.empty()) return;
  warned_of_drift_ = true;
  world_.say(fmt::format(
      "warning: parameter {} is no longer the same on all ranks, and rank 0's is saved. Change "
      "gradients only after DataParallel's backward(), and in the same way on every rank",
      name));
}

std::function<Checkpoint()> ModuleCallbacks::gather_checkpoint() {
  warn_of_drift();
  return [this, file = TensorFile{replica_.state(buffer_weight_), {}}]() mutable {
    for (const auto& [name, part] : optimizers_.state()) file.tensors["optimizer." + name] = part;
    file.tensors.merge(replica_.extra_state());
    return Checkpoint{state_.train.step, to_text(state_), encode_safetensors(file)};
  };
}

std::function<std::string()> ModuleCallbacks::gather_model_file() {
  return [weights = with_prefix(replica_.state(buffer_weight_), "model.")] {
    return encode_safetensors({weights, {{"format", "pt"}}});
  };
}

std::string ModuleCallbacks::summary_keys() {
  return fmt::format(R"({{"replayed_steps": {}}})", replayed_steps_);
}

}  // namespace yoke::data_parallel
