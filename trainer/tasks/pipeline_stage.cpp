// A training step runs one forward and one backward pass in turn (1F1B). With K stages, stage s
// first gets K - 1 - s micro-batches ahead, and works those off at the end. Then the replicas of a
// stage sum their gradients, and update its weights.
//
// A message forward holds a micro-batch's three tensors of labels, and then the slots that cross
// the cut. A message backward has a gradient in the place of each. Both are empty for no samples.
//
// Caveat: two stages send to each other at the same time, so each does that in one exchange.

#include "trainer/tasks/pipeline_stage.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include "runtime/bootstrap/groups.hpp"
#include "runtime/torch/device/memory.hpp"
#include "runtime/torch/step/numerics.hpp"
#include "runtime/torch/step/weight_sync.hpp"
#include "trainer/pipeline/neighbours.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

constexpr std::size_t label_tensors = 3;

at::Tensor tensor_in(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

Batch labels_in(const pipeline::Values& values) {
  return {{}, tensor_in(values[0]), tensor_in(values[1]), tensor_in(values[2])};
}

}  // namespace

PipelineStage::PipelineStage(World& world, Network& network, DataLoader& loader,
                             const Settings& settings, const kernels::KernelSet& kernels,
                             pipeline::Placement placement)
    : world_(world),
      network_(network),
      loader_(loader),
      settings_(settings),
      kernels_(kernels),
      placement_(std::move(placement)),
      ranks_(pipeline::ranks_by_place(world.members())),
      loss_(network, settings, device_),
      run_fraction_(at::zeros({}, device_)) {
  const auto position = static_cast<int>(std::ranges::find(ranks_, world.rank()) - ranks_.begin());
  stage_ = position % stages_;
  replica_ = position / stages_;
  if (stage_ > 0) previous_.emplace(world, ranks_[position - 1], device_);
  if (stage_ + 1 < stages_) next_.emplace(world, ranks_[position + 1], device_);
  if (world.size() > stages_) {
    std::vector<int> same_stage;
    for (int i = stage_; i < world.size(); i += stages_) same_stage.push_back(ranks_[i]);
    replicas_ = &bootstrap::split_world(world, same_stage);
  }

  network.parameters.move_to_device(placement_.tensors_of(stage_));
  NamedTensors own;
  for (const auto& [name, parameter] : network.parameters.named()) {
    if (placement_.owner_of(parameter) == stage_) trained_.push_back(own[name] = parameter);
  }
  if (own.empty()) return;
  network.parameters.move_to_device(trained_);
  optimizer_.emplace(make_optimizer(own, network, settings));
  if (replicas_ != nullptr) gradients_.emplace(trained_, at::device(device_).dtype(at::kFloat));
}

Range PipelineStage::shard(std::int64_t batch) const {
  const auto first = share(batch, replica_ * stages_, world_.size()).first;
  const auto last = share(batch, (replica_ + 1) * stages_ - 1, world_.size());
  return {first, last.first + last.count - first};
}

Classifier::Outcome PipelineStage::train_step(const Classifier::Step& step) {
  seed_dropout(device_, settings_.seed, step.number, world_.rank());
  if (network_.reads_run_fraction()) run_fraction_.fill_(step.run_fraction);
  Classifier::Outcome outcome{at::zeros({}, device_)};
  const auto input_after = [&](const Values* gradients) {
    return is_first() ? load(outcome.unreadable_samples) : pass_on(previous_, gradients, true);
  };
  std::deque<InFlight> in_flight;
  const auto finish_oldest = [&](const Values& gradients) {
    const auto batch = std::move(in_flight.front());
    in_flight.pop_front();
    if (batch.loss.reported.defined()) outcome.loss.add_(batch.loss.reported);
    return backward(batch, gradients);
  };

  const auto ahead = std::min<std::int64_t>(stages_ - 1 - stage_, step.micro_batches);
  for (std::int64_t i = 0; i < ahead; ++i) {
    pass_on(next_, &in_flight.emplace_back(forward(input_after(nullptr))).sent, false);
  }
  auto input = ahead < step.micro_batches ? input_after(nullptr) : Values();
  for (auto i = ahead; i < step.micro_batches; ++i) {
    const auto& batch = in_flight.emplace_back(forward(std::exchange(input, {})));
    const auto gradients = finish_oldest(pass_on(next_, &batch.sent, true));
    if (i + 1 < step.micro_batches) {
      input = input_after(&gradients);
    } else {
      pass_on(previous_, &gradients, false);
    }
  }
  while (!in_flight.empty()) {
    const auto gradients = finish_oldest(pass_on(next_, nullptr, true));
    pass_on(previous_, &gradients, false);
  }
  update(step.learning_rate);
  return outcome;
}

/// Does nothing at either end of the pipeline.
pipeline::Values PipelineStage::pass_on(std::optional<pipeline::StageLink>& link, const Values* out,
                                        bool receives) {
  if (!link) return {};
  auto values = link->exchange(out, receives);
  timeline_.end(Phase::idle);
  return values;
}

pipeline::Values PipelineStage::load(std::int64_t& unreadable) {
  const auto raw = loader_.fetch();
  unreadable += raw.unreadable;
  if (raw.samples.empty()) return {};
  const auto on_device = step::to_device(raw.tensors, device_);
  timeline_.end(Phase::data);
  const auto batch = loader_.prepare(on_device, kernels_);
  return {batch.labels, batch.own_shares, batch.other_labels, batch.images};
}

/// Returns the labels, and then the slots for the next stage, or the logits.
pipeline::Values PipelineStage::run(Mode mode, const Values& received) const {
  auto slots = network_.begin_pass(mode, is_first() ? received.back().toTensor() : at::Tensor());
  const auto& inputs = placement_.slots_into(mode, stage_);
  for (std::size_t i = 0; !is_first() && i < inputs.size(); ++i) {
    const auto& value = received[label_tensors + i];
    // An operation may write over its input, which autograd forbids for a leaf.
    slots[inputs[i]] = value.isTensor() ? c10::IValue(value.toTensor().clone()) : value;
  }
  const Autocast autocast(device_, type_of(settings_.precision));
  network_.run(mode, placement_.operations(mode, stage_), slots, {kernels_, run_fraction_});
  Values results(received.begin(), received.begin() + label_tensors);
  for (const auto slot : placement_.slots_into(mode, stage_ + 1)) results.push_back(slots[slot]);
  return results;
}

PipelineStage::InFlight PipelineStage::forward(Values received) {
  if (received.empty()) return {};
  auto results = run(Mode::training, received);
  InFlight batch{std::move(received)};
  if (next_) {
    batch.sent = std::move(results);
  } else {
    std::vector<at::Tensor> logits;
    for (const auto& head : std::span(results).subspan(label_tensors)) {
      logits.push_back(head.toTensor());
    }
    batch.loss = loss_.of(logits, labels_in(results));
  }
  timeline_.end(Phase::compute);
  return batch;
}

/// Returns the gradients of what the stage has received.
pipeline::Values PipelineStage::backward(const InFlight& batch, const Values& gradients) {
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> of_outputs;
  if (batch.loss.objective.defined()) {
    outputs = {batch.loss.objective};
    of_outputs = {batch.loss.gradient};
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].isTensor()) continue;
    outputs.push_back(batch.sent[i].toTensor());
    of_outputs.push_back(gradients[i].toTensor());
  }
  if (!outputs.empty()) torch::autograd::backward(outputs, of_outputs);
  Values of_inputs;
  for (const auto& value : batch.received) {
    const auto input = tensor_in(value);
    of_inputs.emplace_back(input.defined() ? input.grad() : input);
  }
  timeline_.end(Phase::compute);
  world_.progress();
  return of_inputs;
}

void PipelineStage::update(double learning_rate) {
  if (gradients_ && replicas_ != nullptr) {
    gradients_->copy_from(step::gradients_of(trained_));
    timeline_.end(Phase::compute);
    step::sum_over(*replicas_, gradients_->flat(), settings_.compress);
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      trained_[i].mutable_grad() = gradients_->views()[i];
    }
  }
  timeline_.end(Phase::exchange);
  complete_gradients(trained_);
  if (settings_.max_gradient_norm > 0) clip_gradients(step::gradients_of(trained_));
  if (optimizer_) optimizer_->step(learning_rate);
  for (const auto& parameter : trained_) parameter.mutable_grad().reset();
  timeline_.end(Phase::update);
}

/// The norm is that of the whole model's gradient.
void PipelineStage::clip_gradients(const std::vector<at::Tensor>& gradients) {
  auto square = at::zeros({}, device_);
  if (replica_ == 0 && !gradients.empty()) {
    square = at::stack(at::_foreach_norm(gradients)).square().sum();
  }
  all_reduce(world_.device(), square);
  timeline_.end(Phase::idle);
  step::scale_to_norm(gradients, square.sqrt(), settings_.max_gradient_norm);
}

// An empty message ends the pass.
bool PipelineStage::evaluate(const Samples& samples, const Evaluation::Consumer& use,
                             const std::function<bool()>& interrupted) {
  const at::NoGradGuard no_grad;
  std::int64_t left = 0;
  if (is_first()) {
    const auto [first, count] = shard(std::ssize(samples));
    std::deque<Samples> batches;
    const auto own = std::span(samples).subspan(first, count);
    left = append_micro_batches(batches, own, settings_.micro_batch);
    loader_.start(std::move(batches), {}, 0);
  }
  bool whole = true;
  const auto next_input = [&] {
    if (previous_) return previous_->receive();
    Values values;
    for (std::int64_t unreadable = 0; values.empty() && left > 0 && whole; --left) {
      values = load(unreadable);
      whole = !interrupted();
    }
    return values;
  };
  for (auto input = next_input(); !input.empty(); input = next_input()) {
    const auto results = run(Mode::inference, input);
    world_.progress();
    if (next_) {
      next_->send(results);
    } else {
      whole &= use({}, results[0].toTensor(), results[label_tensors].toTensor().to(at::kFloat));
    }
  }
  if (next_) next_->send({});
  return whole;
}

void PipelineStage::gather_weights() const {
  const OnTheHost on_the_host;
  const at::NoGradGuard no_grad;
  for (const auto& [name, tensor] : network_.parameters.tensors()) {
    if (!tensor.defined()) continue;
    const auto role = network_.parameters.role_of(tensor);
    if (role != TensorRole::trained && role != TensorRole::counter) continue;
    const auto on_host = tensor.detach().cpu();
    broadcast(world_.host(), on_host, ranks_[placement_.owner_of(tensor)]);
    if (!tensor.is_cpu()) tensor.copy_(on_host);
  }
}

NamedTensors PipelineStage::optimizer_state() const {
  return optimizer_ ? optimizer_->state() : NamedTensors();
}

NamedTensors PipelineStage::gather_optimizer_state() const {
  const OnTheHost on_the_host;
  auto& hosts = bootstrap::host_group(world_);
  NamedTensors all;
  for (const int owner : std::span(ranks_).first(stages_)) {
    const bool sends = owner == world_.rank();
    if (!sends && world_.rank() != 0) continue;
    auto bytes = sends ? encode_safetensors({optimizer_state(), {}}) : std::string();
    if (owner != 0) bytes = comm::exchange_text(hosts, sends ? 0 : owner, std::move(bytes), !sends);
    if (world_.rank() == 0) all.merge(decode_safetensors(bytes).tensors);
  }
  return all;
}

at::Tensor PipelineStage::weights_of_statistics(std::int64_t batch) const {
  const auto& parameters = network_.parameters;
  const auto weights = at::zeros(parameters.statistics().sizes());
  const double weight = static_cast<double>(shard(batch).count) / static_cast<double>(batch);
  for (const auto& [name, tensor] : parameters.tensors()) {
    if (!tensor.defined() || parameters.role_of(tensor) != TensorRole::statistic) continue;
    if (placement_.owner_of(tensor) != stage_) continue;
    weights.view(-1).narrow(0, tensor.storage_offset(), tensor.numel()).fill_(weight);
  }
  return weights;
}

}  // namespace yoke::trainer
