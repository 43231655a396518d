// Between arm() and finish(), a hook on each parameter's accumulator counts its gradient in. A full
// bucket is copied into its flat tensor, and its all-reduce starts beside the rest of the backward
// pass. finish() sends the remaining buckets, and makes each grad() a view into its bucket.
//
// Caveats: the buckets are laid out anew for the second all-reduce and after hold_back(), which
// moves the gradients' addresses. Nothing else here waits for the host, so from then on a CUDA
// graph can capture it.

#include "runtime/torch/step/reducer.hpp"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <utility>

#include "yoke/torch/tensors.hpp"

namespace yoke::step {
namespace {

/// By default a bucket holds a quarter of the model, within these bounds. Most of the all-reduce
/// then overlaps the backward pass, and little time goes on starting it.
constexpr std::int64_t smallest_bucket = 512 << 10;
constexpr std::int64_t largest_bucket = 25 << 20;
/// Fused kernels take their fast path only for aligned tensors.
constexpr std::int64_t aligned_elements = 16;

}  // namespace

Reducer::Reducer(World& world, std::vector<at::Tensor> parameters, bool compress)
    : world_(world),
      parameters_(std::move(parameters)),
      compress_(compress),
      held_(parameters_.size()),
      bucket_of_(parameters_.size()) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    order_.push_back(static_cast<std::int64_t>(parameters_.size() - 1 - i));
    total_bytes_ += static_cast<std::int64_t>(parameters_[i].nbytes());
    if (!parameters_[i].requires_grad()) continue;
    auto node = torch::autograd::impl::grad_accumulator(parameters_[i]);
    const auto key = node->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
        [this, i](const auto& outputs, const auto& /*inputs*/) {
          arrived(i);
          return outputs;
        }));
    // This also keeps the accumulator alive, which its tensor holds only weakly.
    hook_removers_.emplace_back([node, key] { node->del_post_hook(key); });
  }
  bucket_bytes_ = std::clamp(total_bytes_ / 4, smallest_bucket, largest_bucket);
  lay_out();
}

Reducer::~Reducer() {
  for (const auto& remove : hook_removers_) remove();
}

void Reducer::arm(double weight) {
  if (++all_reduces_ == 2) follow_arrivals();
  if (!laid_out_) lay_out();
  for (auto& bucket : buckets_) bucket.missing = bucket.members.size();
  states_.assign(parameters_.size(), {});
  started_ = 0;
  weight_ = weight;
  armed_ = true;
}

void Reducer::finish() {
  armed_ = has_local_gradients_ = false;
  while (started_ + 1 < buckets_.size()) start_sum(world_.device(), fill(buckets_[started_++]));
  if (!buckets_.empty()) all_reduce(world_.device(), fill(buckets_.back()));
  for (const auto& bucket : buckets_) {
    if (!bucket.wire.is_same(bucket.numbers)) bucket.numbers.copy_(bucket.wire);
    if (norms_.defined()) norms_[1].add_(bucket.numbers.dot(bucket.numbers));
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      const auto member = bucket.members[i];
      states_[member].late = std::exchange(parameters_[member].mutable_grad(), bucket.views[i]);
    }
  }
}

/// With no gradient to add to, autograd hands over its own tensor, which saves zeroing and adding.
void Reducer::clear() {
  for (const auto& parameter : parameters_) parameter.mutable_grad().reset();
}

void Reducer::hold_back(std::size_t index) {
  if (held_[index]) return;
  held_[index] = true;
  invalidate_layout();
}

void Reducer::set_bucket_bytes(std::int64_t bytes) {
  if (std::exchange(bucket_bytes_, bytes) != bytes) invalidate_layout();
}

void Reducer::expose_gradients() {
  has_local_gradients_ = false;
  for (const auto& bucket : buckets_) {
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      parameters_[bucket.members[i]].mutable_grad() = bucket.views[i];
    }
  }
}

void Reducer::invalidate_layout() {
  laid_out_ = false;
  ++layout_version_;
}

void Reducer::lay_out() {
  std::ranges::stable_partition(order_, [&](std::int64_t index) { return !held_[index]; });
  buckets_.clear();
  std::int64_t remaining = total_bytes_;
  for (const auto index : order_) {
    const auto& parameter = parameters_[index];
    const auto takes_it = [&](const Bucket& last) {
      const bool full = last.elements * parameter.element_size() >= bucket_bytes_ &&
                        remaining > bucket_bytes_ / 16;
      return !full && last.held == held_[index] &&
             parameters_[last.members[0]].dtype() == parameter.dtype();
    };
    if (buckets_.empty() || !takes_it(buckets_.back())) buckets_.emplace_back().held = held_[index];
    auto& bucket = buckets_.back();
    bucket_of_[index] = buckets_.size() - 1;
    bucket.members.push_back(index);
    bucket.offsets.push_back(bucket.elements);
    bucket.elements +=
        (parameter.numel() + aligned_elements - 1) / aligned_elements * aligned_elements;
    remaining -= static_cast<std::int64_t>(parameter.nbytes());
  }
  for (auto& bucket : buckets_) allocate(bucket);
  laid_out_ = true;
}

void Reducer::allocate(Bucket& bucket) const {
  bucket.flat = at::zeros({bucket.elements}, parameters_[bucket.members[0]].options());
  bucket.numbers = bucket.flat.is_complex() ? at::view_as_real(bucket.flat) : bucket.flat;
  auto wire_type = bucket.numbers.scalar_type();
  if (wire_type == at::kHalf) wire_type = at::kFloat;
  if (compress_) wire_type = at::kBFloat16;
  bucket.wire = bucket.numbers.to(wire_type);
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    const auto& parameter = parameters_[bucket.members[i]];
    const auto view =
        parameter.is_non_overlapping_and_dense()
            ? bucket.flat.as_strided(parameter.sizes(), parameter.strides(), bucket.offsets[i])
            : bucket.flat.narrow(0, bucket.offsets[i], parameter.numel()).view(parameter.sizes());
    // LibTorch's zero_grad() refuses a gradient that it knows to be a view.
    bucket.views.push_back(view.detach());
  }
}

/// Orders the gradients as they arrived on rank 0 in the first training step.
void Reducer::follow_arrivals() {
  for (std::size_t i = 0; i < states_.size(); ++i) {
    if (!states_[i].arrived) arrivals_.push_back(static_cast<std::int64_t>(i));
  }
  order_ = std::move(arrivals_);
  world_.host().broadcast(order_.data(), order_.size() * sizeof order_[0], 0, nullptr);
  invalidate_layout();
}

/// Runs on one of autograd's threads. Buckets start in order, because all ranks must agree on that.
/// The last one is left to finish().
void Reducer::arrived(std::size_t index) {
  const std::lock_guard lock(mutex_);
  has_local_gradients_ = true;
  if (!armed_ || std::exchange(states_[index].arrived, true)) return;
  if (all_reduces_ == 1) arrivals_.push_back(static_cast<std::int64_t>(index));
  --buckets_[bucket_of_[index]].missing;
  while (started_ + 1 < buckets_.size() && buckets_[started_].missing == 0 &&
         !buckets_[started_].held) {
    start_sum(world_.device(), fill(buckets_[started_++]));
  }
}

const at::Tensor& Reducer::fill(const Bucket& bucket) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> to;
  std::vector<at::Tensor> from;
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    auto gradient = std::exchange(parameters_[bucket.members[i]].mutable_grad(), at::Tensor());
    const bool present = states_[bucket.members[i]].present = gradient.defined() && weight_ != 0;
    if (!present) bucket.views[i].zero_();
    if (!present || gradient.is_same(bucket.views[i])) continue;
    to.push_back(bucket.views[i]);
    from.push_back(gradient.is_sparse() ? gradient.to_dense() : std::move(gradient));
  }
  if (!to.empty()) at::_foreach_copy_(to, from);
  if (norms_.defined()) norms_[0].add_(bucket.numbers.dot(bucket.numbers));
  // Half precision has too little range to be scaled down.
  const bool widened = bucket.numbers.scalar_type() == at::kHalf;
  if (weight_ != 1 && !widened) bucket.numbers.mul_(weight_);
  if (!bucket.wire.is_same(bucket.numbers)) bucket.wire.copy_(bucket.numbers);
  if (weight_ != 1 && widened) bucket.wire.mul_(weight_);
  return bucket.wire;
}

}  // namespace yoke::step
