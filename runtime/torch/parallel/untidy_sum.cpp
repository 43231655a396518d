#include "runtime/torch/parallel/untidy_sum.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <utility>

namespace yoke::parallel {

/// Flags for each parameter, which combine() sets where any rank has.
class UntidySum::Findings {
 public:
  enum Kind { present, missed, late, kind_count };

  explicit Findings(std::size_t parameters) : flags_(kind_count * parameters) {}

  void set(Kind kind, std::size_t index, bool value) { flags_[kind_count * index + kind] = value ? 1 : 0; }
  [[nodiscard]] bool is(Kind kind, std::size_t index) const { return flags_[kind_count * index + kind] != 0; }

  /// Collective. Returns whether all ranks gave the same number.
  bool combine(World& world, std::int64_t number) {
    const auto low = static_cast<std::uint8_t>(number);
    flags_.insert(flags_.end(), {low, static_cast<std::uint8_t>(~low)});
    world.host().all_reduce({flags_.data(), flags_.size(), DataType::uint8}, Reduction::max, nullptr);
    return flags_.end()[-2] + flags_.end()[-1] == 255;
  }

 private:
  std::vector<std::uint8_t> flags_;
};

UntidySum::UntidySum(World& world, std::vector<at::Tensor> parameters, bool compress)
    : world_(world), parameters_(std::move(parameters)), compress_(compress) {
  for (const auto& parameter : parameters_) bucketed_.push_back(parameter.requires_grad() ? 1 : 0);
  world.host().all_reduce({bucketed_.data(), bucketed_.size(), DataType::uint8}, Reduction::max, nullptr);
  regroup();
}

void UntidySum::regroup() {
  members_.clear();
  std::vector<at::Tensor> members;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (bucketed_[i] == 0) continue;
    members_.push_back(i);
    members.push_back(parameters_[i]);
  }
  buckets_.reset();
  buckets_ = std::make_unique<Buckets>(world_, std::move(members), compress_);
}

void UntidySum::arm(double weight) { buckets_->arm(weight_ = weight); }

UntidySum::Findings UntidySum::own_findings() const {
  Findings findings(parameters_.size());
  if (weight_ == 0) return findings;
  const auto& fates = buckets_->fates();
  const bool made_a_pass = std::ranges::any_of(fates, &Buckets::Fate::arrived);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    findings.set(Findings::late, i, bucketed_[i] == 0 && parameters_[i].grad().defined());
  }
  for (std::size_t member = 0; member < members_.size(); ++member) {
    findings.set(Findings::present, members_[member], fates[member].present);
    findings.set(Findings::missed, members_[member], made_a_pass && !fates[member].arrived);
    findings.set(Findings::late, members_[member], fates[member].late.defined());
  }
  return findings;
}

void UntidySum::finish(std::int64_t batch) {
  buckets_->finish();
  auto findings = own_findings();
  if (!findings.combine(world_, batch)) {
    throw std::logic_error(
        "the ranks have called backward() in different batches; one that has nothing to learn from a "
        "batch calls it all the same, with an empty tensor");
  }
  sum_late(findings);
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const auto i = members_[member];
    if (findings.is(Findings::missed, i) || findings.is(Findings::late, i)) buckets_->hold_back(member);
  }
  bool thawed = false;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (findings.is(Findings::late, i)) {
      thawed |= std::exchange(bucketed_[i], 1) == 0;
    } else if (!findings.is(Findings::present, i)) {
      parameters_[i].mutable_grad().reset();
    }
  }
  if (thawed) regroup();
}

void UntidySum::sum_late(const Findings& findings) {
  std::vector<at::Tensor> late;
  std::vector<at::Tensor> summed;
  for (std::size_t i = 0, member = 0; i < parameters_.size(); member += bucketed_[i++]) {
    if (!findings.is(Findings::late, i)) continue;
    auto& gradient = late.emplace_back(parameters_[i]).mutable_grad();
    summed.push_back(bucketed_[i] != 0 ? std::exchange(gradient, buckets_->fates()[member].late) : at::Tensor());
  }
  if (late.empty()) return;
  Buckets second(world_, late, compress_);
  second.arm(weight_);
  second.finish();
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < late.size(); ++i) {
    if (summed[i].defined()) late[i].grad().add_(summed[i]);
  }
}

std::int64_t UntidySum::bytes() const {
  std::int64_t bytes = 0;
  for (const auto i : members_) bytes += parameters_[i].numel() * (compress_ ? 2 : parameters_[i].element_size());
  return bytes;
}

}  // namespace yoke::parallel
