#include "trainer/tasks/classifier.hpp"

#include <ATen/ops/zeros.h>

#include "runtime/bootstrap/groups.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

step::WeightSync::Rule rule_of(const Settings& settings) {
  using enum step::WeightSync::Rule;
  if (settings.parallel.adasum) return adasum;
  return settings.compress ? mean_in_bfloat16 : mean;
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
      loss_(network, settings, device_),
      optimizer_(make_optimizer(network.parameters.named(), network, settings)),
      zero_(at::zeros({}, device_)),
      learning_rate_(
          at::zeros({}, zero_.options().dtype(device_.is_cuda() ? at::kFloat : at::kDouble))),
      run_fraction_(at::zeros({}, device_)),
      timeline_(device_),
      step_(world, device_, timeline_, hooks(), use_graph) {
  const auto& parameters = network.parameters.in_order();
  if (settings.parallel.is_plain()) {
    reducer_ = std::make_unique<step::Reducer>(world, parameters, settings.compress);
  } else if (!settings.parallel.is_async()) {
    weight_sync_ = std::make_unique<step::WeightSync>(bootstrap::device_group(world), parameters,
                                                      rule_of(settings));
  }
  if (settings.ema > 0) {
    average_ = std::make_unique<WeightAverage>(network.parameters, settings.ema);
  }
}

step::TrainStep::Hooks Classifier::hooks() {
  step::TrainStep::Hooks hooks;
  hooks.arm_all_reduce = [this] {
    if (reducer_) reducer_->arm(1);
  };
  hooks.finish_all_reduce = [this](bool /*capturing*/) {
    if (reducer_) reducer_->finish();
  };
  hooks.clear_gradients = [this] { clear_gradients(); };
  hooks.update = [this] {
    if (!reducer_) complete_gradients(network_.parameters.in_order());
    optimizer_.step(learning_rate_, settings_.max_gradient_norm);
    if (average_) average_->update();
  };
  return hooks;
}

void Classifier::clear_gradients() {
  if (reducer_) reducer_->disarm();
  for (const auto& parameter : network_.parameters.in_order()) parameter.mutable_grad().reset();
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
  step::MicroBatches together;
  for (std::int64_t taken = 1; taken <= step.micro_batches; ++taken) {
    if (step.may_replay || taken == step.micro_batches) {
      together.push_back(fetch());
    } else {
      step_.accumulate(fetch(), loss);
    }
  }
  const bool replays = step.may_replay && is_whole_everywhere(unreadable);
  return {step_.run(together, loss, replays), unreadable};
}

void Classifier::set_inputs(const Step& step) {
  seed_dropout(device_, settings_.seed, step.number, step.shard);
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

step::Loss Classifier::cross_entropy(const Batch& batch, const BatchNormSync& sync) {
  std::vector<at::Tensor> logits;
  {
    const Autocast autocast(device_, type_of(settings_.precision));
    logits = network_.train(batch.images, {kernels_, run_fraction_, sync});
  }
  auto loss = loss_.of(logits, batch);
  loss.gradient = optimizer_.scaled(loss.gradient);
  return loss;
}

}  // namespace yoke::trainer
