#include "yoke/torch/gradients.hpp"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <algorithm>
#include <mutex>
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

class GradientSum::Buckets {
 public:
  Buckets(World& world, std::vector<at::Tensor> parameters, bool compress)
      : world_(world), parameters_(std::move(parameters)), compress_(compress), bucket_of_(parameters_.size()) {
    std::vector<std::int64_t> last_first;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      last_first.push_back(static_cast<std::int64_t>(parameters_.size() - 1 - i));
      auto node = torch::autograd::impl::grad_accumulator(parameters_[i]);
      const auto key = node->add_post_hook(std::make_unique<torch::autograd::utils::LambdaPostHook>(
          [this, i](const auto& outputs, const auto& /*inputs*/) {
            arrived(i);
            return outputs;
          }));
      hooks_.emplace_back(std::move(node), key);
    }
    lay_out(last_first);
  }

  ~Buckets() {
    for (const auto& [node, key] : hooks_) node->del_post_hook(key);
  }

  void arm() {
    if (++steps_ == 2) follow_arrivals();
    for (auto& bucket : buckets_) bucket.missing = bucket.members.size();
    started_ = 0;
    armed_ = true;
  }

  void finish() {
    armed_ = false;
    while (started_ + 1 < buckets_.size()) start_sum(world_.device(), fill(buckets_[started_++]));
    if (!buckets_.empty()) all_reduce(world_.device(), fill(buckets_.back()));
    for (const auto& bucket : buckets_) {
      if (compress_) bucket.flat.copy_(bucket.wire);
      for (std::size_t i = 0; i < bucket.members.size(); ++i) {
        parameters_[bucket.members[i]].mutable_grad() = bucket.views[i];
      }
    }
  }

  /// With no gradient to add to, autograd hands over its own tensor, which saves zeroing and adding.
  void clear() {
    for (const auto& parameter : parameters_) parameter.mutable_grad().reset();
  }

 private:
  struct Bucket {
    std::vector<std::int64_t> members, offsets;
    std::int64_t elements = 0;
    at::Tensor flat, wire;
    std::vector<at::Tensor> views;
    std::size_t missing = 0;
  };

  void lay_out(const std::vector<std::int64_t>& order) {
    std::int64_t total = 0;
    for (const auto& parameter : parameters_) total += static_cast<std::int64_t>(parameter.nbytes());
    const auto enough = std::clamp(total / 4, smallest_bucket, largest_bucket);
    buckets_.clear();
    std::int64_t remaining = total;
    for (const auto index : order) {
      const auto& parameter = parameters_[index];
      const bool full =
          !buckets_.empty() && buckets_.back().elements * parameter.element_size() >= enough && remaining > enough / 16;
      if (buckets_.empty() || full || parameters_[buckets_.back().members[0]].dtype() != parameter.dtype()) {
        buckets_.emplace_back();
      }
      auto& bucket = buckets_.back();
      bucket_of_[index] = buckets_.size() - 1;
      bucket.members.push_back(index);
      bucket.offsets.push_back(bucket.elements);
      bucket.elements += (parameter.numel() + aligned_elements - 1) / aligned_elements * aligned_elements;
      remaining -= static_cast<std::int64_t>(parameter.nbytes());
    }
    for (auto& bucket : buckets_) {
      bucket.flat = at::zeros({bucket.elements}, parameters_[bucket.members[0]].options());
      bucket.wire = compress_ ? bucket.flat.to(at::kBFloat16) : bucket.flat;
      for (std::size_t i = 0; i < bucket.members.size(); ++i) {
        const auto& parameter = parameters_[bucket.members[i]];
        bucket.views.push_back(bucket.flat.as_strided(parameter.sizes(), parameter.strides(), bucket.offsets[i]));
      }
    }
  }

  /// Regroups the gradients in the order in which they reached rank 0 in the first step.
  void follow_arrivals() {
    std::vector<char> seen(parameters_.size());
    std::erase_if(arrivals_, [&](std::int64_t index) { return std::exchange(seen[index], 1) == 1; });
    for (std::size_t i = 0; i < seen.size(); ++i) {
      if (seen[i] == 0) arrivals_.push_back(static_cast<std::int64_t>(i));
    }
    world_.host().broadcast(arrivals_.data(), arrivals_.size() * sizeof arrivals_[0], 0, nullptr);
    lay_out(arrivals_);
  }

  /// On one of autograd's threads. Buckets start in order, as every rank must agree on it. The last is finish()'s.
  void arrived(std::size_t index) {
    const std::lock_guard lock(mutex_);
    if (!armed_) return;
    if (steps_ == 1) arrivals_.push_back(static_cast<std::int64_t>(index));
    --buckets_[bucket_of_[index]].missing;
    while (started_ + 1 < buckets_.size() && buckets_[started_].missing == 0) {
      start_sum(world_.device(), fill(buckets_[started_++]));
    }
  }

  const at::Tensor& fill(const Bucket& bucket) {
    const at::NoGradGuard no_grad;
    std::vector<at::Tensor> to;
    std::vector<at::Tensor> from;
    for (std::size_t i = 0; i < bucket.members.size(); ++i) {
      auto& gradient = parameters_[bucket.members[i]].mutable_grad();
      if (!gradient.defined()) {
        bucket.views[i].zero_();
        continue;
      }
      to.push_back(bucket.views[i]);
      from.push_back(std::move(gradient));
    }
    if (!to.empty()) at::_foreach_copy_(to, from);
    if (compress_) bucket.wire.copy_(bucket.flat);
    return bucket.wire;
  }

  World& world_;
  std::vector<at::Tensor> parameters_;
  bool compress_;
  // A tensor holds its accumulator only weakly.
  std::vector<std::pair<decltype(torch::autograd::impl::grad_accumulator(at::Tensor())), std::uintptr_t>> hooks_;
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> bucket_of_;
  std::vector<std::int64_t> arrivals_;
  std::mutex mutex_;
  std::size_t started_ = 0;
  std::int64_t steps_ = 0;
  bool armed_ = false;
};

GradientSum::GradientSum(World& world, std::vector<at::Tensor> parameters, bool compress)
    : buckets_(std::make_unique<Buckets>(world, std::move(parameters), compress)) {}
GradientSum::~GradientSum() = default;
void GradientSum::arm() { buckets_->arm(); }
void GradientSum::finish() { buckets_->finish(); }
void GradientSum::clear() { buckets_->clear(); }

}  // namespace yoke
