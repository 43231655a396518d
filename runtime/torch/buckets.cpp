#include "runtime/torch/buckets.hpp"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <utility>

#include "yoke/torch/tensors.hpp"

namespace yoke {
namespace {

/// A quarter of the model, within these, so that most of the sum is hidden and little is spent on starting it.
constexpr std::int64_t smallest_bucket = 512 << 10;
constexpr std::int64_t largest_bucket = 25 << 20;
/// Fused kernels take their fast path only for aligned tensors.
constexpr std::int64_t aligned_elements = 16;

}  // namespace

Buckets::Buckets(World& world, std::vector<at::Tensor> parameters, bool compress)
    : world_(world),
      parameters_(std::move(parameters)),
      compress_(compress),
      held_(parameters_.size()),
      bucket_of_(parameters_.size()) {
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    order_.push_back(static_cast<std::int64_t>(parameters_.size() - 1 - i));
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
  lay_out();
}

Buckets::~Buckets() {
  for (const auto& remove : hook_removers_) remove();
}

void Buckets::arm(double weight) {
  if (++sums_ == 2) follow_arrivals();
  if (!laid_out_) lay_out();
  for (auto& bucket : buckets_) bucket.missing = bucket.members.size();
  fates_.assign(parameters_.size(), {});
  started_ = 0;
  weight_ = weight;
  armed_ = true;
}

void Buckets::finish() {
  armed_ = unsummed_ = false;
  while (started_ + 1 < buckets_.size()) start_sum(world_.device(), fill(buckets_[started_++]));
  if (!buckets_.empty()) all_reduce(world_.device(), fill(buckets_.back()));
  for (const auto& bucket : buckets_) {
    if (!bucket.wire.is_same(bucket.numbers)) bucket.numbers.copy_(bucket.wire);
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      const auto member = bucket.members[i];
      fates_[member].late = std::exchange(parameters_[member].mutable_grad(), bucket.views[i]);
    }
  }
}

/// With no gradient to add to, autograd hands over its own tensor, which saves zeroing and adding.
void Buckets::clear() {
  for (const auto& parameter : parameters_) parameter.mutable_grad().reset();
}

void Buckets::hold_back(std::size_t index) {
  laid_out_ = laid_out_ && held_[index];
  held_[index] = true;
}

void Buckets::lay_out() {
  std::ranges::stable_partition(order_, [&](std::int64_t index) { return !held_[index]; });
  std::int64_t total = 0;
  for (const auto& parameter : parameters_) total += static_cast<std::int64_t>(parameter.nbytes());
  const auto enough = std::clamp(total / 4, smallest_bucket, largest_bucket);
  buckets_.clear();
  std::int64_t remaining = total;
  for (const auto index : order_) {
    const auto& parameter = parameters_[index];
    const auto takes_it = [&](const Bucket& last) {
      const bool full = last.elements * parameter.element_size() >= enough && remaining > enough / 16;
      return !full && last.held == held_[index] && parameters_[last.members[0]].dtype() == parameter.dtype();
    };
    if (buckets_.empty() || !takes_it(buckets_.back())) buckets_.emplace_back().held = held_[index];
    auto& bucket = buckets_.back();
    bucket_of_[index] = buckets_.size() - 1;
    bucket.members.push_back(index);
    bucket.offsets.push_back(bucket.elements);
    bucket.elements += (parameter.numel() + aligned_elements - 1) / aligned_elements * aligned_elements;
    remaining -= static_cast<std::int64_t>(parameter.nbytes());
  }
  for (auto& bucket : buckets_) allocate(bucket);
  laid_out_ = true;
}

void Buckets::allocate(Bucket& bucket) const {
  bucket.flat = at::zeros({bucket.elements}, parameters_[bucket.members[0]].options());
  bucket.numbers = bucket.flat.is_complex() ? at::view_as_real(bucket.flat) : bucket.flat;
  const auto type = bucket.numbers.scalar_type();
  bucket.wire = bucket.numbers.to(compress_ ? at::kBFloat16 : type == at::kHalf ? at::kFloat : type);
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    const auto& parameter = parameters_[bucket.members[i]];
    const auto view = parameter.is_non_overlapping_and_dense()
                          ? bucket.flat.as_strided(parameter.sizes(), parameter.strides(), bucket.offsets[i])
                          : bucket.flat.narrow(0, bucket.offsets[i], parameter.numel()).view(parameter.sizes());
    bucket.views.push_back(view.detach());  // LibTorch's zero_grad() refuses what it knows to be a view
  }
}

/// Regroups the gradients in the order in which they reached rank 0 for the first sum.
void Buckets::follow_arrivals() {
  for (std::size_t i = 0; i < fates_.size(); ++i) {
    if (!fates_[i].arrived) arrivals_.push_back(static_cast<std::int64_t>(i));
  }
  order_ = std::move(arrivals_);
  world_.host().broadcast(order_.data(), order_.size() * sizeof order_[0], 0, nullptr);
  laid_out_ = false;
}

/// On one of autograd's threads. Buckets start in order, as every rank must agree on it. The last is finish()'s.
void Buckets::arrived(std::size_t index) {
  const std::lock_guard lock(mutex_);
  unsummed_ = true;
  if (!armed_ || std::exchange(fates_[index].arrived, true)) return;
  if (sums_ == 1) arrivals_.push_back(static_cast<std::int64_t>(index));
  --buckets_[bucket_of_[index]].missing;
  while (started_ + 1 < buckets_.size() && buckets_[started_].missing == 0 && !buckets_[started_].held) {
    start_sum(world_.device(), fill(buckets_[started_++]));
  }
}

const at::Tensor& Buckets::fill(const Bucket& bucket) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> to;
  std::vector<at::Tensor> from;
  for (std::size_t i = 0; i < bucket.members.size(); ++i) {
    auto gradient = std::exchange(parameters_[bucket.members[i]].mutable_grad(), at::Tensor());
    const bool present = fates_[bucket.members[i]].present = gradient.defined() && weight_ != 0;
    if (!present) bucket.views[i].zero_();
    if (!present || gradient.is_same(bucket.views[i])) continue;
    to.push_back(bucket.views[i]);
    from.push_back(gradient.is_sparse() ? gradient.to_dense() : std::move(gradient));
  }
  if (!to.empty()) at::_foreach_copy_(to, from);
  // Half precision has too little range to be scaled down.
  const bool widened = bucket.numbers.scalar_type() == at::kHalf;
  if (weight_ != 1 && !widened) bucket.numbers.mul_(weight_);
  if (!bucket.wire.is_same(bucket.numbers)) bucket.wire.copy_(bucket.numbers);
  if (weight_ != 1 && widened) bucket.wire.mul_(weight_);
  return bucket.wire;
}

}  // namespace yoke
