#include "runtime/torch/data_parallel/dynamic_reducer.hpp"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <utility>

namespace yoke::data_parallel {

/// Holds flags for each parameter. After combine(), a flag is set if any rank had set it.
class DynamicReducer::Findings {
 public:
  enum Kind { present, missed, late, kind_count };

  explicit Findings(std::size_t parameters) : flags_(kind_count * parameters) {}

  void set(Kind kind, std::size_t index, bool value) {
    flags_[kind_count * index + kind] = value ? 1 : 0;
  }
  [[nodiscard]] bool is(Kind kind, std::size_t index) const {
    return flags_[kind_count * index + kind] != 0;
  }

  /// Collective. Returns whether all ranks gave the same number.
  bool combine(World& world, std::int64_t number) {
    const auto low = static_cast<std::uint8_t>(number);
    flags_.insert(flags_.end(), {low, static_cast<std::uint8_t>(~low)});
    world.host().all_reduce({flags_.data(), flags_.size(), DataType::uint8}, Reduction::max,
                            nullptr);
    return flags_.end()[-2] + flags_.end()[-1] == 255;
  }

 private:
  std::vector<std::uint8_t> flags_;
};

DynamicReducer::DynamicReducer(World& world, std::vector<at::Tensor> parameters, bool compress)
    : world_(world), parameters_(std::move(parameters)), compress_(compress) {
  for (const auto& parameter : parameters_) bucketed_.push_back(parameter.requires_grad() ? 1 : 0);
  world.host().all_reduce({bucketed_.data(), bucketed_.size(), DataType::uint8}, Reduction::max,
                          nullptr);
  rebuild();
}

void DynamicReducer::rebuild() {
  members_.clear();
  std::vector<at::Tensor> members;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (bucketed_[i] == 0) continue;
    members_.push_back(i);
    members.push_back(parameters_[i]);
  }
  if (reducer_) earlier_layouts_ += reducer_->layout_version() + 1;
  reducer_.reset();
  reducer_ = std::make_unique<step::Reducer>(world_, std::move(members), compress_);
}

void DynamicReducer::arm(double weight) {
  weight_ = weight;
  reducer_->arm(weight);
}

void DynamicReducer::clear() {
  for (const auto& parameter : parameters_) parameter.mutable_grad().reset();
}

std::vector<bool> DynamicReducer::have_gradients() const {
  std::vector<bool> used;
  for (const auto& parameter : parameters_) used.push_back(parameter.grad().defined());
  return used;
}

void DynamicReducer::expose_gradients(const std::vector<bool>& used) {
  reducer_->expose_gradients();
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!used[i]) parameters_[i].mutable_grad().reset();
  }
}

DynamicReducer::Findings DynamicReducer::own_findings() const {
  Findings findings(parameters_.size());
  if (weight_ == 0) return findings;
  const auto& states = reducer_->states();
  const bool made_a_pass = std::ranges::any_of(states, &step::Reducer::GradState::arrived);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    findings.set(Findings::late, i, bucketed_[i] == 0 && parameters_[i].grad().defined());
  }
  for (std::size_t member = 0; member < members_.size(); ++member) {
    findings.set(Findings::present, members_[member], states[member].present);
    findings.set(Findings::missed, members_[member], made_a_pass && !states[member].arrived);
    findings.set(Findings::late, members_[member], states[member].late.defined());
  }
  return findings;
}

void DynamicReducer::finish(std::int64_t batch) {
  reducer_->finish();
  auto findings = own_findings();
  if (!findings.combine(world_, batch)) {
    throw std::logic_error(
        "the ranks have called backward() in different batches; one that has nothing to learn from "
        "a "
        "batch calls it all the same, with an empty tensor");
  }
  all_reduce_late(findings);
  for (std::size_t member = 0; member < members_.size(); ++member) {
    const auto i = members_[member];
    if (findings.is(Findings::missed, i) || findings.is(Findings::late, i)) {
      reducer_->hold_back(member);
    }
  }
  bool thawed = false;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (findings.is(Findings::late, i)) {
      thawed |= std::exchange(bucketed_[i], 1) == 0;
    } else if (!findings.is(Findings::present, i)) {
      parameters_[i].mutable_grad().reset();
    }
  }
  if (thawed) rebuild();
}

void DynamicReducer::all_reduce_late(const Findings& findings) {
  std::vector<at::Tensor> late;
  std::vector<at::Tensor> reduced;
  std::size_t member = 0;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (findings.is(Findings::late, i)) {
      // The second all-reduce takes only the late part, and the first one's result is added back.
      auto& gradient = late.emplace_back(parameters_[i]).mutable_grad();
      auto& earlier = reduced.emplace_back();
      if (bucketed_[i] != 0) earlier = std::exchange(gradient, reducer_->states()[member].late);
    }
    member += bucketed_[i];
  }
  if (late.empty()) return;
  step::Reducer second(world_, late, compress_);
  second.arm(weight_);
  second.finish();
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < late.size(); ++i) {
    if (reduced[i].defined()) late[i].grad().add_(reduced[i]);
  }
}

std::int64_t DynamicReducer::bytes() const {
  std::int64_t bytes = 0;
  for (const auto i : members_) {
    bytes += parameters_[i].numel() * (compress_ ? 2 : parameters_[i].element_size());
  }
  return bytes;
}

}  // namespace yoke::data_parallel
