#include "trainer/engine/learner.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

OptimizerOptions optimizer_options(const Settings& settings) {
  using Kind = OptimizerOptions::Kind;
  return {settings.optimizer == OptimizerKind::sgd    ? Kind::sgd
          : settings.optimizer == OptimizerKind::adam ? Kind::adam
                                                      : Kind::adamw,
          settings.momentum, settings.nesterov, settings.weight_decay, settings.precision == Precision::fp16};
}

}  // namespace

c10::ScalarType type_of(Precision precision) {
  return precision == Precision::bf16 ? c10::kBFloat16 : precision == Precision::fp16 ? c10::kHalf : c10::kFloat;
}

Learner::Learner(World& world, Network& network, Feeder& feeder, const Settings& settings, c10::Device device)
    : world_(world),
      network_(network),
      feeder_(feeder),
      settings_(settings),
      device_(device),
      gradients_(world, network.parameters_in_order(), settings.compress),
      optimizer_(network.parameters(), optimizer_options(settings)),
      no_loss_(at::zeros({}, device)),
      sample_weight_(at::zeros({}, device)) {}

/// Returns the main head's loss.
at::Tensor Learner::learn_from(const Batch& batch, const Pass& pass) {
  std::vector<at::Tensor> logits;
  {
    const Autocast autocast(device_, type_of(settings_.precision));
    logits = network_.forward(batch.images, pass);
  }
  const auto loss_of = [&](const at::Tensor& head) {
    return at::cross_entropy_loss(head.to(at::kFloat), batch.labels, {}, at::Reduction::Sum, /*ignore_index=*/-1,
                                  settings_.label_smoothing);
  };
  const auto loss = loss_of(logits.front());
  auto all_heads = loss;
  for (std::size_t i = 1; i < logits.size(); ++i) {
    all_heads = all_heads + loss_of(logits[i]) * network_.graph().outputs()[i].weight;
  }
  all_heads.backward(optimizer_.scaled(pass.stand_in ? no_loss_ : sample_weight_));
  return pass.stand_in ? no_loss_ : loss.detach();
}

Learner::Outcome Learner::step(const Step& step) {
  // Dropout's numbers then need no place in a checkpoint.
  auto generator = at::globalContext().defaultGenerator(device_);
  generator.set_current_seed(
      Random({static_cast<std::uint64_t>(settings_.seed), static_cast<std::uint64_t>(step.number),
              static_cast<std::uint64_t>(world_.rank())})
          .next());
  // Every sample of the run weighs the same, in a short batch too.
  sample_weight_.fill_(1 / static_cast<double>(settings_.global_batch));
  Pass pass{true, step.run_fraction, settings_.sync_bn ? &world_.device() : nullptr};
  Outcome outcome{no_loss_};
  for (std::int64_t piece = 1; piece <= step.pieces; ++piece) {
    const auto batch = feeder_.next();
    if (piece == step.pieces) gradients_.arm();
    pass.stand_in = batch.samples.empty();
    if (pass.stand_in && !settings_.sync_bn) continue;
    const auto loss = learn_from(pass.stand_in ? feeder_.stand_in(1) : batch, pass);
    outcome = {piece == 1 ? loss : outcome.loss + loss, outcome.samples + std::ssize(batch.samples)};
    world_.progress();
  }
  if (step.own_work != nullptr) step.own_work->stop();
  gradients_.finish();
  optimizer_.step(step.rate, settings_.max_gradient_norm);
  gradients_.clear();
  return outcome;
}

std::optional<double> Learner::rehearse(std::int64_t count, bool precisely) {
  using Clock = std::chrono::steady_clock;
  const auto statistics = network_.statistics().clone();
  std::optional<double> best;
  try {
    // Room for what a real step holds besides: gradients that accumulate, batches on their way, and some slack.
    auto spare = device_memory_limit() / 32;
    for (const auto& parameter : network_.parameters_in_order()) spare += static_cast<std::int64_t>(parameter.nbytes());
    const auto batch = feeder_.stand_in(count);
    const auto ballast =
        at::empty({spare + static_cast<std::int64_t>(batch.images.nbytes()) * (settings_.sync_bn ? 8 : 1)},
                  no_loss_.options().dtype(at::kByte));
    // The first pass also picks the kernels.
    const auto enough = Clock::now() + std::chrono::milliseconds(100);
    for (int passes = 0; passes == 0 || (precisely && (passes < 4 || Clock::now() < enough)); ++passes) {
      const auto start = Clock::now();
      learn_from(batch, {.training = true, .run_fraction = 1});
      gradients_.clear();
      synchronize(device_);
      best = std::min(best.value_or(1e9), std::chrono::duration<double>(Clock::now() - start).count());
      world_.progress();
    }
  } catch (const c10::OutOfMemoryError&) {
    best.reset();
  } catch (const c10::Error& error) {
    // cuDNN says this when no algorithm's workspace fits.
    if (count == 1 || error.msg().find("unable to find an engine") == std::string::npos) throw;
    best.reset();
  }
  gradients_.clear();
  network_.statistics().copy_(statistics);
  return best;
}

}  // namespace yoke::trainer
