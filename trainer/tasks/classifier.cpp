#include "trainer/tasks/classifier.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/lerp.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "runtime/torch/step/numerics.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

OptimizerOptions optimizer_options(const Settings& settings) {
  return {.kind = settings.optimizer,
          .momentum = settings.momentum,
          .nesterov = settings.nesterov,
          .weight_decay = settings.weight_decay,
          .scale_loss = settings.precision == Precision::fp16};
}

}  // namespace

Classifier::Classifier(World& world, const Network& network, DataLoader& loader,
                       const Settings& settings, const kernels::KernelSet& kernels, bool use_graph)
    : world_(world),
      network_(network),
      loader_(loader),
      settings_(settings),
      kernels_(kernels),
      device_(loader.device()),
      reducer_(world, network.parameters.in_order(), settings.compress),
      optimizer_(network.parameters.named(), optimizer_options(settings)),
      zero_(at::zeros({}, device_)),
      sample_weight_(at::zeros({}, device_)),
      learning_rate_(
          at::zeros({}, zero_.options().dtype(device_.is_cuda() ? at::kFloat : at::kDouble))),
      run_fraction_(at::zeros({}, device_)),
      timeline_(device_),
      step_(world, device_, timeline_, hooks(), use_graph) {
  if (settings.ema > 0) {
    average_ = std::make_unique<WeightAverage>(network.parameters, settings.ema);
  }
}

/// The samples' weights average one, so the learning rate keeps its meaning.
void Classifier::balance_classes(const Dataset& data) {
  std::vector<double> sizes(data.classes.size());
  for (const auto sample : data.train) ++sizes[data.labels[data.stored(sample)]];
  const auto classes = std::ssize(sizes) - std::ranges::count(sizes, 0);
  const double mean = static_cast<double>(data.train.size()) / static_cast<double>(classes);
  class_weights_ = (mean / at::tensor(sizes).clamp_min(1)).to(device_, at::kFloat);
}

step::TrainStep::Hooks Classifier::hooks() {
  return {.arm_all_reduce = [this] { reducer_.arm(1); },
          .finish_all_reduce = [this](bool /*capturing*/) { reducer_.finish(); },
          .update =
              [this] {
                optimizer_.step(learning_rate_, settings_.max_gradient_norm);
                if (average_) average_->update();
              },
          .clear_gradients =
              [this] {
                reducer_.disarm();
                reducer_.clear();
              }};
}

Classifier::Outcome Classifier::train_step(const Step& step) {
  set_inputs(step);
  const step::LossFunction loss = [this](const auto& inputs) { return micro_batch_loss(inputs); };
  std::int64_t unreadable = 0;
  const auto fetch = [&] {
    auto batch = loader_.fetch();
    unreadable += batch.unreadable;
    return std::move(batch.tensors);
  };
  // A graph holds the whole step, so it needs all micro-batches at its start.
  const bool may_replay = step.regular && graph_runner() && graph_runner()->failure().empty();
  step::MicroBatches together;
  for (std::int64_t taken = 1; taken <= step.micro_batches; ++taken) {
    if (may_replay || taken == step.micro_batches) {
      together.push_back(fetch());
    } else {
      step_.accumulate(fetch(), loss);
    }
  }
  return {step_.run(together, loss, may_replay && is_whole_everywhere(unreadable)), unreadable};
}

void Classifier::set_inputs(const Step& step) {
  Random random{static_cast<std::uint64_t>(settings_.seed), static_cast<std::uint64_t>(step.number),
                static_cast<std::uint64_t>(world_.rank())};
  step::seed_generator(device_, random.next());
  learning_rate_.fill_(step.learning_rate);
  if (network_.reads_run_fraction()) run_fraction_.fill_(step.run_fraction);
}

/// A file that one rank cannot read changes its batch's shape, so no rank can replay that step.
bool Classifier::is_whole_everywhere(std::int64_t unreadable) {
  if (!loader_.reads_files()) return true;
  world_.host().all_reduce({&unreadable, 1, DataType::int64}, Reduction::max, nullptr);
  return unreadable == 0;
}

step::Loss Classifier::micro_batch_loss(const step::Tensors& on_device) {
  auto* peers = settings_.sync_bn ? &world_.device() : nullptr;
  if (!on_device.empty()) return cross_entropy(loader_.prepare(on_device, kernels_), {peers});
  if (peers == nullptr) return {zero_};
  // A rank with no samples must still join the collectives of synchronized batch norm.
  const auto loss = cross_entropy(loader_.noise(1), {peers, /*stand_in=*/true});
  return {zero_, loss.objective, zero_};
}

/// Returns the sum over the samples.
at::Tensor Classifier::loss_of(const at::Tensor& head, const Batch& batch) const {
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

/// Reports the main head's loss, and learns from that of all heads.
step::Loss Classifier::cross_entropy(const Batch& batch, const BatchNormSync& sync) {
  std::vector<at::Tensor> logits;
  {
    const Autocast autocast(device_, type_of(settings_.precision));
    logits = network_.train(batch.images, {kernels_, run_fraction_, sync});
  }
  const auto main_head = loss_of(logits.front(), batch);
  auto all_heads = main_head;
  for (std::size_t i = 1; i < logits.size(); ++i) {
    all_heads = all_heads + loss_of(logits[i], batch) * network_.heads[i].loss_weight;
  }
  return {main_head.detach(), all_heads, optimizer_.scaled(sample_weight_)};
}

}  // namespace yoke::trainer
