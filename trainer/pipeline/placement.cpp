#include "trainer/pipeline/placement.hpp"

#include <algorithm>

namespace yoke::trainer::pipeline {

Placement::Placement(const Network& network, const Cuts& cuts,
                     std::span<const OperationCost> inference)
    : training_{network.outline(Mode::training)}, inference_{network.outline(Mode::inference)} {
  training_.bounds.insert(training_.bounds.end(), cuts.begin(), cuts.end());
  training_.bounds.push_back(std::ssize(training_.outline.operations));
  const auto stages = static_cast<int>(cuts.size()) + 1;
  for (int stage = 0; stage < stages; ++stage) {
    for (auto i = training_.bounds[stage]; i < training_.bounds[stage + 1]; ++i) {
      for (const auto& tensor : training_.outline.operations[i].tensors) {
        owners_.emplace(tensor.unsafeGetTensorImpl(), stage);
      }
    }
  }
  cut_inference(network.parameters, inference);
  for (auto* each : {&training_, &inference_}) {
    for (int stage = 0; stage < stages; ++stage) {
      each->slots.push_back(slots_across(each->outline, each->bounds[stage]));
    }
    each->slots.push_back(each->outline.outputs);
  }
}

/// Each stage begins as late as it may before the first operation that needs its tensors.
void Placement::cut_inference(const Parameters& parameters, std::span<const OperationCost> costs) {
  const auto& operations = inference_.outline.operations;
  auto& bounds = inference_.bounds;
  const auto stages = std::ssize(training_.bounds) - 1;
  for (int stage = 1; stage < stages; ++stage) {
    const auto is_later = [&](const at::Tensor& tensor) { return owner_of(tensor) >= stage; };
    auto cut = bounds.back();
    while (cut < std::ssize(operations) &&
           std::ranges::none_of(operations[cut].tensors, is_later)) {
      ++cut;
    }
    while (cut > bounds.back() && cut < std::ssize(operations) && !costs[cut].may_begin_stage)
      --cut;
    bounds.push_back(cut);
  }
  bounds.push_back(std::ssize(operations));

  for (int stage = 0; stage < stages; ++stage) {
    for (auto i = bounds[stage]; i < bounds[stage + 1]; ++i) {
      for (const auto& tensor : operations[i].tensors) {
        const bool changes = owners_.contains(tensor.unsafeGetTensorImpl()) &&
                             parameters.role_of(tensor) != TensorRole::fixed;
        if (!changes || owner_of(tensor) == stage) continue;
        throw std::invalid_argument("--pipeline cannot split this model: its evaluation uses " +
                                    operations[i].name +
                                    " at another point than its training does");
      }
    }
  }
}

Range Placement::operations(Mode mode, int stage) const {
  const auto& bounds = pass(mode).bounds;
  return {bounds[stage], bounds[stage + 1] - bounds[stage]};
}

std::vector<at::Tensor> Placement::tensors_of(int stage) const {
  std::vector<at::Tensor> tensors;
  for (const auto* each : {&training_, &inference_}) {
    for (auto i = each->bounds[stage]; i < each->bounds[stage + 1]; ++i) {
      std::ranges::copy(each->outline.operations[i].tensors, std::back_inserter(tensors));
    }
  }
  return tensors;
}

int Placement::owner_of(const at::Tensor& tensor) const {
  const auto found = owners_.find(tensor.unsafeGetTensorImpl());
  return found == owners_.end() ? 0 : found->second;
}

}  // namespace yoke::trainer::pipeline
