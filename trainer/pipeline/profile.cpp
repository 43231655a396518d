#include "trainer/pipeline/profile.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/ones_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <map>
#include <set>

#include "runtime/torch/device/memory.hpp"
#include "yoke/telemetry.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer::pipeline {
namespace {

constexpr int timed_passes = 3;

class Profiler {
 public:
  Profiler(const TrialPass& pass, Mode mode)
      : pass_(pass),
        mode_(mode),
        outline_(pass.network.outline(mode)),
        slots_(pass.network.begin_pass(mode, pass.images)) {}

  std::vector<OperationCost> run(World& world) {
    std::vector<OperationCost> costs(outline_.operations.size());
    for (std::int64_t i = 0; i < std::ssize(costs); ++i) {
      inspect_cut(i, costs[i]);
      const Parameters::Loan loan(pass_.network.parameters, outline_.operations[i].tensors);
      if (mode_ == Mode::training) costs[i].seconds = INFINITY;
      for (int pass = 0; mode_ == Mode::training && pass < timed_passes; ++pass)
        measure(i, costs[i]);
      advance(i);
      world.progress();
    }
    count_weights(costs);
    return costs;
  }

 private:
  void run_one(std::int64_t index, Slots& slots) const {
    const Autocast autocast(device_, pass_.precision);
    pass_.network.run(mode_, {index, 1}, slots, pass_.inputs);
  }

  /// Values that share memory would be two copies in the next stage, and a write to one of them
  /// would miss the other.
  void inspect_cut(std::int64_t index, OperationCost& cost) const {
    std::set<const void*> storages;
    for (const auto slot : slots_across(outline_, index)) {
      if (!slots_[slot].isTensor()) continue;
      const auto& value = slots_[slot].toTensor();
      cost.crossing_bytes += static_cast<double>(value.nbytes());
      const bool is_alone = storages.insert(value.storage().unsafeGetStorageImpl()).second;
      cost.may_begin_stage &= is_alone && !views_of_the_model_.contains(slot);
    }
  }

  /// Makes both passes on copies of the operation's inputs.
  void measure(std::int64_t index, OperationCost& cost) {
    const auto& operation = outline_.operations[index];
    auto slots = slots_;
    std::vector<at::Tensor> inputs = operation.tensors;
    for (const auto slot : operation.reads) {
      if (!slots_[slot].isTensor()) continue;
      const auto leaf =
          slots_[slot].toTensor().detach().requires_grad_(with_gradient_.contains(slot));
      slots[slot] = inputs.emplace_back(leaf.clone());
    }
    const auto bytes_before = device_memory_in_use(device_);
    const double forward = seconds_of([&] { run_one(index, slots); });
    cost.activation_bytes = static_cast<double>(
        std::max<std::int64_t>(0, device_memory_in_use(device_) - bytes_before));

    std::vector<at::Tensor> outputs;
    std::vector<at::Tensor> gradients;
    for (const auto slot : operation.writes) {
      if (!slots[slot].isTensor() || !slots[slot].toTensor().requires_grad()) continue;
      with_gradient_.insert(slot);
      gradients.push_back(at::ones_like(outputs.emplace_back(slots[slot].toTensor())));
    }
    std::erase_if(inputs, [](const at::Tensor& input) { return !input.requires_grad(); });
    const double backward = seconds_of([&] {
      if (outputs.empty()) return;
      torch::autograd::grad(outputs, inputs, gradients, /*retain_graph=*/false,
                            /*create_graph=*/false, /*allow_unused=*/true);
    });
    cost.seconds = std::min(cost.seconds, forward + backward);
  }

  [[nodiscard]] double seconds_of(const std::function<void()>& work) const {
    synchronize(device_);
    const double start = seconds_now();
    work();
    synchronize(device_);
    return seconds_now() - start;
  }

  void advance(std::int64_t index) {
    const auto& operation = outline_.operations[index];
    auto of_the_model = operation.tensors;
    for (const auto slot : operation.reads) {
      if (views_of_the_model_.contains(slot)) of_the_model.push_back(slots_[slot].toTensor());
    }
    const at::NoGradGuard no_grad;
    run_one(index, slots_);
    for (const auto slot : operation.writes) {
      if (!slots_[slot].isTensor()) continue;
      const auto is_its_base = [&](auto& base) {
        return slots_[slot].toTensor().is_alias_of(base);
      };
      if (std::ranges::any_of(of_the_model, is_its_base)) views_of_the_model_.insert(slot);
    }
  }

  /// A tensor that training changes must stay in one stage, with all operations that use it.
  void count_weights(std::vector<OperationCost>& costs) const {
    std::map<const c10::TensorImpl*, std::size_t> first_users;
    for (std::size_t i = 0; i < costs.size(); ++i) {
      for (const auto& tensor : outline_.operations[i].tensors) {
        const auto [first, is_new] = first_users.emplace(tensor.unsafeGetTensorImpl(), i);
        const auto bytes = is_new ? static_cast<double>(tensor.nbytes()) : 0;
        costs[i].weight_bytes += bytes;
        if (tensor.requires_grad()) costs[i].trained_bytes += bytes;
        if (is_new || pass_.network.parameters.role_of(tensor) == TensorRole::fixed) continue;
        for (auto cut = first->second + 1; cut <= i; ++cut) costs[cut].may_begin_stage = false;
      }
    }
  }

  const TrialPass& pass_;
  const Mode mode_;
  const c10::Device device_ = pass_.images.device();
  const PassOutline outline_;
  Slots slots_;
  std::set<std::size_t> with_gradient_, views_of_the_model_;
};

}  // namespace

std::vector<OperationCost> profile(World& world, const TrialPass& pass, Mode mode) {
  return Profiler(pass, mode).run(world);
}

std::vector<std::size_t> slots_across(const PassOutline& outline, std::int64_t cut) {
  std::set<std::size_t> needed(outline.outputs.begin(), outline.outputs.end());
  for (auto i = std::ssize(outline.operations); i-- > cut;) {
    const auto& operation = outline.operations[i];
    for (const auto slot : operation.writes) needed.erase(slot);
    needed.insert(operation.reads.begin(), operation.reads.end());
  }
  return {needed.begin(), needed.end()};
}

}  // namespace yoke::trainer::pipeline
