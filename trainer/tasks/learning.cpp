#include "trainer/tasks/learning.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/lerp.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "runtime/torch/step/numerics.hpp"

namespace yoke::trainer {

ClassificationLoss::ClassificationLoss(const Network& network, const Settings& settings,
                                       c10::Device device)
    : network_(network), settings_(settings), sample_weight_(at::zeros({}, device)) {}

/// The samples' weights average one, so the learning rate keeps its meaning.
void ClassificationLoss::balance_classes(const Dataset& data) {
  std::vector<double> sizes(data.classes.size());
  for (const auto sample : data.train) ++sizes[data.labels[data.stored(sample)]];
  const auto classes = std::ssize(sizes) - std::ranges::count(sizes, 0);
  const double mean = static_cast<double>(data.train.size()) / static_cast<double>(classes);
  class_weights_ = (mean / at::tensor(sizes).clamp_min(1)).to(sample_weight_.options());
}

at::Tensor ClassificationLoss::of_head(const at::Tensor& head, const Batch& batch) const {
  const auto logits = head.to(at::kFloat);
  const auto against = [&](const at::Tensor& labels, at::Reduction::Reduction reduction) {
    return at::cross_entropy_loss(logits, labels, {}, reduction, /*ignore_index=*/-1,
                                  settings_.label_smoothing);
  };
  if (!class_weights_.defined() && !batch.own_shares.defined()) {
    return against(batch.labels, at::Reduction::Sum);
  }
  // LibTorch's own class weights would also tilt the smoothed labels towards the rare classes.
  const auto weighted = [&](const at::Tensor& labels) {
    const auto losses = against(labels, at::Reduction::None);
    return class_weights_.defined() ? losses * class_weights_.index_select(0, labels) : losses;
  };
  if (!batch.own_shares.defined()) return weighted(batch.labels).sum();
  return at::lerp(weighted(batch.other_labels), weighted(batch.labels), batch.own_shares).sum();
}

step::Loss ClassificationLoss::of(const std::vector<at::Tensor>& logits, const Batch& batch) const {
  const auto main_head = of_head(logits.front(), batch);
  auto all_heads = main_head;
  for (std::size_t i = 1; i < logits.size(); ++i) {
    all_heads = all_heads + of_head(logits[i], batch) * network_.heads[i].loss_weight;
  }
  return {main_head.detach(), all_heads, sample_weight_};
}

Optimizer make_optimizer(const NamedTensors& parameters, const Network& network,
                         const Settings& settings) {
  std::set<std::string> of_heads;
  for (const auto& head : network.heads) of_heads.insert(head.tensors.begin(), head.tensors.end());
  const OptimizerOptions options{.kind = settings.optimizer,
                                 .momentum = settings.momentum,
                                 .nesterov = settings.nesterov,
                                 .weight_decay = settings.weight_decay,
                                 .scale_loss = settings.precision == Precision::fp16};
  return {parameters, options, of_heads};
}

void complete_gradients(const std::vector<at::Tensor>& parameters) {
  for (const auto& parameter : parameters) {
    auto& gradient = parameter.mutable_grad();
    if (!gradient.defined()) gradient = at::zeros_like(parameter);
    if (gradient.is_sparse()) gradient = gradient.to_dense();
  }
}

void seed_dropout(c10::Device device, std::int64_t seed, std::int64_t step, int shard) {
  Random random{static_cast<std::uint64_t>(seed), static_cast<std::uint64_t>(step),
                static_cast<std::uint64_t>(shard)};
  step::seed_generator(device, random.next());
}

}  // namespace yoke::trainer
