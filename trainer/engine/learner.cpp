#include "trainer/engine/learner.hpp"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "trainer/engine/precision.hpp"

namespace yoke::trainer {
namespace {

OptimizerOptions optimizer_options(const Settings& settings) {
  return {settings.optimizer, settings.momentum, settings.nesterov, settings.weight_decay,
          settings.precision == Precision::fp16};
}

}  // namespace

Learner::Learner(World& world, Network& network, Feeder& feeder, const Settings& settings, c10::Device device,
                 bool use_graph)
    : world_(world),
      network_(network),
      feeder_(feeder),
      settings_(settings),
      device_(device),
      gradients_(world, network.parameters_in_order(), settings.compress),
      optimizer_(network.parameters(), optimizer_options(settings)),
      no_loss_(at::zeros({}, device)),
      sample_weight_(at::zeros({}, device)),
      rate_(at::zeros({}, no_loss_.options().dtype(device.is_cuda() ? at::kFloat : at::kDouble))),
      run_fraction_(at::zeros({}, device)),
      timeline_(device) {
  if (use_graph) replayer_.emplace(world, timeline_, device);
}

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

/// Returns the piece's loss.
at::Tensor Learner::learn_piece(const RawBatch& on_device, bool last) {
  const Pass pass{true, run_fraction_, settings_.sync_bn ? &world_.device() : nullptr, on_device.samples.empty()};
  if (last) gradients_.arm();
  auto loss = pass.stand_in && !settings_.sync_bn
                  ? no_loss_
                  : learn_from(pass.stand_in ? feeder_.stand_in(1) : feeder_.prepare(on_device), pass);
  timeline_.end(Phase::compute);
  world_.progress();
  return loss;
}

void Learner::update() {
  gradients_.finish();
  timeline_.end(Phase::exchange);
  optimizer_.step(rate_, settings_.max_gradient_norm);
  gradients_.clear();
  timeline_.end(Phase::update);
}

// Every sample of the run weighs the same, in a short batch too.
void Learner::begin() { sample_weight_.fill_(1 / static_cast<double>(settings_.global_batch)); }

void Learner::set_inputs(const Step& step) {
  // Dropout's numbers then need no place in a checkpoint.
  auto generator = at::globalContext().defaultGenerator(device_);
  generator.set_current_seed(
      Random({static_cast<std::uint64_t>(settings_.seed), static_cast<std::uint64_t>(step.number),
              static_cast<std::uint64_t>(world_.rank())})
          .next());
  rate_.fill_(step.rate);
  if (network_.follows_run_fraction()) run_fraction_.fill_(step.run_fraction);
}

/// A file that one rank cannot read makes the step irregular for all.
bool Learner::is_whole_everywhere(const RawBatch& raw) {
  std::uint8_t whole = raw.whole ? 1 : 0;
  if (feeder_.reads_files()) world_.host().all_reduce({&whole, 1, DataType::uint8}, Reduction::min, nullptr);
  return whole != 0;
}

Learner::Outcome Learner::step(const Step& step) {
  set_inputs(step);
  auto raw = feeder_.fetch();
  if (replayer_ && step.regular && is_whole_everywhere(raw)) {
    const auto whole_step = [&](const RawBatch& on_device) {
      auto loss = learn_piece(on_device, true);
      update();
      return loss;
    };
    return {replayer_->run(raw, whole_step, [&] { gradients_.clear(); }), std::ssize(raw.samples)};
  }
  Outcome outcome;
  for (std::int64_t piece = 1; piece <= step.pieces; ++piece) {
    raw = (piece == 1 ? raw : feeder_.fetch()).to(device_);
    timeline_.end(Phase::data);
    const auto loss = learn_piece(raw, piece == step.pieces);
    outcome = {piece == 1 ? loss : outcome.loss + loss, outcome.samples + std::ssize(raw.samples)};
  }
  update();
  return outcome;
}

/// The best of several passes, made as the steps will make them.
double Learner::time_passes(const Batch& batch, bool precisely) {
  const auto pass = [&] {
    learn_from(batch, {.training = true, .run_fraction = run_fraction_});
    gradients_.clear();
  };
  std::optional<StepGraph> graph;
  const auto timed = [&] {
    const double start = seconds_now();
    graph ? graph->replay(world_.device()) : pass();
    synchronize(device_);
    world_.progress();
    return seconds_now() - start;
  };
  double best = timed();  // which also picks the kernels
  if (!precisely) return best;
  try {
    if (replayer_) graph.emplace(timeline_, pass);
  } catch (const CaptureError&) {
    gradients_.clear();
  }
  const double enough = seconds_now() + 0.1;
  for (int passes = 0; passes < 3 || seconds_now() < enough; ++passes) best = std::min(best, timed());
  return best;
}

std::optional<double> Learner::rehearse(std::int64_t count, bool precisely) {
  const auto statistics = network_.statistics().clone();
  std::optional<double> seconds;
  try {
    // Room for what a real step holds besides: gradients that accumulate, batches on their way, and some slack.
    auto spare = device_memory_limit() / 32;
    for (const auto& parameter : network_.parameters_in_order()) spare += static_cast<std::int64_t>(parameter.nbytes());
    const auto batch = feeder_.stand_in(count);
    const auto ballast =
        at::empty({spare + static_cast<std::int64_t>(batch.images.nbytes()) * (settings_.sync_bn ? 8 : 1)},
                  no_loss_.options().dtype(at::kByte));
    seconds = time_passes(batch, precisely);
  } catch (const c10::OutOfMemoryError&) {
    seconds.reset();
  } catch (const c10::Error& error) {
    // cuDNN says this when no algorithm's workspace fits.
    if (count == 1 || error.msg().find("unable to find an engine") == std::string::npos) throw;
  }
  gradients_.clear();
  network_.statistics().copy_(statistics);
  return seconds;
}

}  // namespace yoke::trainer
