#include "trainer/graph/parameters.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "runtime/torch/device/memory.hpp"

namespace yoke::trainer {
namespace {

at::Tensor on_device(const Parameters::Entry& entry, c10::Device device) {
  const auto format =
      entry.channels_last ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::Contiguous;
  const auto& value = entry.value;
  return at::empty(value.sizes(), value.options().device(device), format).copy_(value);
}

/// Returns a view of the statistics in the shape of `like`, and moves `offset` past it.
at::Tensor next_statistic(const at::Tensor& statistics, const at::Tensor& like,
                          std::int64_t& offset) {
  const auto first = std::exchange(offset, offset + like.numel());
  return statistics.view(-1).narrow(0, first, like.numel()).view(like.sizes());
}

}  // namespace

Parameters::Parameters(std::vector<Entry> entries, std::int64_t statistic_rows, Residence residence)
    : entries_(std::move(entries)), device_(residence.device) {
  std::int64_t size = 0;
  for (const auto& entry : entries_) {
    if (entry.role == TensorRole::statistic) size += entry.value.numel();
  }
  statistics_ = at::empty({statistic_rows, size / statistic_rows}, device_);
  buffers_.push_back(statistics_);

  std::int64_t offset = 0;
  for (auto& entry : entries_) {
    auto& value = entry.value;
    if (entry.role == TensorRole::statistic) {
      // Each view gets a version counter of its own. Otherwise autograd would take one layer's
      // update for damage to a tensor that another has saved.
      value = next_statistic(statistics_, value, offset).copy_(value).variable_data();
    } else if (entry.role != TensorRole::step_count) {
      const bool waits = residence.weights_on_host && entry.role != TensorRole::counter;
      value = on_device(entry, waits ? at::kCPU : device_);
      if (waits) on_host_.insert(value.unsafeGetTensorImpl());
    }
    if (entry.role == TensorRole::counter) buffers_.push_back(value);
    if (entry.role == TensorRole::trained) {
      named_[entry.names.front()] = in_order_.emplace_back(value.requires_grad_());
    }
  }
}

at::Tensor Parameters::copy_on_device(const at::Tensor& tensor) const {
  const OnTheHost counted(false);
  return tensor.detach().to(device_, /*non_blocking=*/false, /*copy=*/true);
}

// Nothing is lent until all copies have been made, as one of them may not fit.
Parameters::Loan::Loan(const Parameters& parameters, const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> copies;
  for (const auto& tensor : tensors) {
    if (!parameters.on_host_.contains(tensor.unsafeGetTensorImpl())) continue;
    copies.push_back(parameters.copy_on_device(tensor));
    with_host_data_.emplace_back(tensor, tensor.variable_data());
  }
  for (std::size_t i = 0; i < copies.size(); ++i) with_host_data_[i].first.set_data(copies[i]);
}

Parameters::Loan::~Loan() {
  for (const auto& [tensor, on_host] : with_host_data_) tensor.set_data(on_host);
}

void Parameters::move_to_device(const std::vector<at::Tensor>& tensors) {
  for (const auto& tensor : tensors) {
    if (on_host_.erase(tensor.unsafeGetTensorImpl()) > 0) tensor.set_data(copy_on_device(tensor));
  }
}

TensorRole Parameters::role_of(const at::Tensor& tensor) const {
  const auto is_it = [&](const Entry& entry) { return entry.value.is_same(tensor); };
  return std::ranges::find_if(entries_, is_it)->role;
}

void Parameters::freeze(const std::set<std::string>& names) {
  for (auto& entry : entries_) {
    if (std::ranges::none_of(entry.names, [&](auto& name) { return names.contains(name); })) {
      continue;
    }
    if (entry.role == TensorRole::statistic) frozen_.insert(entry.value.unsafeGetTensorImpl());
    if (entry.role != TensorRole::trained) continue;
    entry.role = TensorRole::fixed;
    entry.value.requires_grad_(false);
    named_.erase(entry.names.front());
  }
  std::erase_if(in_order_, [](const at::Tensor& each) { return !each.requires_grad(); });
}

void Parameters::copy_frozen_to(const at::Tensor& statistics) const {
  std::int64_t offset = 0;
  for (const auto& entry : entries_) {
    if (entry.role != TensorRole::statistic) continue;
    const auto place = next_statistic(statistics, entry.value, offset);
    if (is_frozen(entry.value)) place.copy_(entry.value);
  }
}

NamedTensors Parameters::tensors() const {
  NamedTensors found;
  for (const auto& entry : entries_) {
    for (const auto& name : entry.names) found[name] = entry.value;
  }
  return found;
}

std::int64_t Parameters::count() const {
  std::int64_t numbers = 0;
  for (const auto& parameter : in_order_) numbers += parameter.numel();
  return numbers;
}

std::vector<at::Tensor> Parameters::copy_buffers() const {
  std::vector<at::Tensor> copies;
  copies.reserve(buffers_.size());
  for (const auto& buffer : buffers_) copies.push_back(buffer.clone());
  return copies;
}

void Parameters::restore_buffers(const std::vector<at::Tensor>& copies) const {
  for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].copy_(copies[i]);
}

NamedTensors Parameters::state_dict(std::int64_t steps, const at::Tensor& statistics) const {
  NamedTensors state;
  std::int64_t offset = 0;
  for (const auto& entry : entries_) {
    auto value = entry.value;
    if (entry.role == TensorRole::statistic) value = next_statistic(statistics, value, offset);
    if (entry.role == TensorRole::step_count) value = at::full({}, steps, at::kLong);
    for (const auto& name : entry.names) state[name] = value;
  }
  return state;
}

}  // namespace yoke::trainer
