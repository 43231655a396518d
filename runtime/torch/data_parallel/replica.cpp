#include "runtime/torch/data_parallel/replica.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/torch/step/numerics.hpp"

namespace yoke::data_parallel {
namespace {

/// Returns the same memory without autograd, in a type that files and collectives know.
at::Tensor plain(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.detach()) : tensor.detach();
}

Replica::Named plain(Replica::Named tensors) {
  for (auto& [name, tensor] : tensors) tensor = plain(tensor);
  return tensors;
}

c10::Device device_of(const World& world) {
  const auto ordinal = world.cuda_device();
  if (!ordinal) return at::kCPU;
  return {at::kCUDA, static_cast<c10::DeviceIndex>(*ordinal)};
}

at::Tensor host_copy(const at::Tensor& tensor) {
  return at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor);
}

}  // namespace

Replica::Replica(World& world, ProgramModel& model, const Named& optimized)
    : world_(world), model_(model), device_(device_of(world)), named_(model.parameters()) {
  for (const auto& [name, buffer] : buffers()) first_buffers_.push_back(buffer);
  const auto is_new = [&](const at::Tensor& tensor) {
    const bool fresh = known_.insert(tensor.unsafeGetTensorImpl()).second;
    if (fresh) distinct_.push_back(tensor);
    return fresh;
  };
  for (const auto& [name, tensor] : named_) is_new(tensor);
  for (const auto& [name, tensor] : optimized) {
    if (is_new(tensor)) named_.emplace_back(name, tensor);
  }
}

std::int64_t Replica::parameter_count() const {
  std::int64_t count = 0;
  for (const auto& parameter : distinct_) count += parameter.numel();
  return count;
}

bool Replica::is_used_by(const c10::IValue& input) const {
  if (input.isTensor()) return known_.contains(input.unsafeToTensorImpl());
  return input.isTensorList() &&
         std::ranges::any_of(input.toListRef(), [&](auto& each) { return is_used_by(each); });
}

void Replica::check() {
  for (const auto& [name, tensor] : named_) {
    if (tensor.device() == device_) continue;
    throw std::invalid_argument(fmt::format(
        "parameter {} is on {}, and this rank computes on {}; first move the model to {}", name,
        tensor.device().str(), device_.str(), model_.how_to_get_device()));
  }
  for (const auto& tensors : {named_, buffers()}) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.layout() == at::kStrided && can_store(plain(tensor).scalar_type())) continue;
      throw std::invalid_argument(
          fmt::format("{} is a {}, which a checkpoint cannot hold; do not register it", name,
                      tensor.toString()));
    }
  }
  for (const auto& [name, tensor] : named_) {
    if (tensor.isinf().any().item<bool>()) infinite_by_design_.insert(name);
  }
}

Listing Replica::listing(bool with_layout) const {
  Listing listing;
  const auto shape_of = [](const at::Tensor& tensor) {
    return fmt::format("{} [{}]", c10::toString(tensor.scalar_type()),
                       fmt::join(tensor.sizes(), ", "));
  };
  std::map<const void*, std::string> first_names;
  for (const auto& [name, tensor] : named_) {
    const auto [first, is_first] = first_names.emplace(tensor.unsafeGetTensorImpl(), name);
    auto& description =
        listing
            .emplace_back("parameter " + name,
                          is_first ? shape_of(tensor) : "shared with " + first->second)
            .second;
    if (with_layout && !tensor.is_contiguous()) {
      description += fmt::format(" with strides [{}]", fmt::join(tensor.strides(), ", "));
    }
  }
  for (const auto& [name, tensor] : buffers()) {
    listing.emplace_back("buffer " + name, shape_of(tensor));
  }
  return listing;
}

Listing Replica::list_frozen() const {
  Listing listing;
  for (const auto& [name, tensor] : named_) {
    listing.emplace_back("parameter " + name, tensor.requires_grad() ? "trained" : "frozen");
  }
  return listing;
}

/// Collective: returns the tensors that are not the same on all ranks. It leaves out those whose
/// sizes differ, such as caches that grow on demand.
Replica::Named Replica::differing(Named tensors) const {
  if (world_.size() == 1) return {};
  // A maximum over values and their negatives shows whether all ranks gave the same.
  std::vector<std::int64_t> sums;
  for (const auto& [name, tensor] : tensors) {
    const auto sum = std::stoll(digest({{name, tensor}}), nullptr, 16);
    sums.insert(sums.end(), {sum, -sum, tensor.numel(), -tensor.numel()});
    world_.progress();
  }
  world_.host().all_reduce({sums.data(), sums.size(), DataType::int64}, Reduction::max, nullptr);
  Named found;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (sums[4 * i] != -sums[4 * i + 1] && sums[4 * i + 2] == -sums[4 * i + 3]) {
      found.push_back(std::move(tensors[i]));
    }
  }
  return found;
}

at::Tensor Replica::from_rank_0(const at::Tensor& tensor) const {
  auto copy = host_copy(tensor);
  broadcast(world_.host(), copy);
  return copy;
}

at::Tensor Replica::common_value(const at::Tensor& buffer, double weight) const {
  if (!buffer.is_floating_point()) return from_rank_0(buffer);
  const auto sum = host_copy(buffer).to(at::kDouble).mul_(weight);
  all_reduce(world_.host(), sum);
  return sum.to(buffer.scalar_type());
}

void Replica::copy_from_rank_0() {
  for (const auto& parameter : distinct_) {
    const auto own = plain(parameter);
    if (own.is_non_overlapping_and_dense()) {
      broadcast(world_.device(), own);
    } else {
      own.copy_(from_rank_0(own));
    }
  }
  for (const auto& [name, buffer] : differing(plain(buffers()))) buffer.copy_(from_rank_0(buffer));
}

void Replica::unify_buffers(double weight) {
  for (const auto& [name, buffer] : differing(plain(buffers()))) {
    buffer.copy_(common_value(buffer, weight));
  }
}

NamedTensors Replica::state(double weight) const {
  NamedTensors state;
  for (const auto& tensors : {plain(named_), plain(buffers())}) {
    for (const auto& [name, tensor] : tensors) state["model." + name] = tensor;
  }
  for (const auto& [name, buffer] : differing(plain(buffers()))) {
    const auto own = host_copy(buffer);
    auto sizes = own.sizes().vec();
    sizes.insert(sizes.begin(), world_.size());
    const auto& all = state["rank_buffers." + name] = own.new_empty(sizes);
    world_.host().all_gather(own.data_ptr(), all.data_ptr(), own.nbytes(), nullptr);
    state["model." + name] = common_value(own, weight);
  }
  return state;
}

NamedTensors Replica::extra_state() const {
  NamedTensors state;
  for (const auto& [name, tensor] : model_.extra_state()) state["extra." + name] = tensor;
  return state;
}

void Replica::restore(const NamedTensors& state, bool own_buffers) {
  model_.restore_extra_state(with_prefix(state, "extra."));
  for (const auto& [name, tensor] : plain(named_)) tensor.copy_(state.at("model." + name));
  for (const auto& [name, buffer] : buffers()) {
    const auto each = state.find("rank_buffers." + name);
    const auto stored = own_buffers && each != state.end() ? each->second[world_.rank()]
                                                           : state.at("model." + name);
    // A constant may be a view that cannot be written, and a cache may have grown.
    if (plain(buffer).cpu().equal(stored)) continue;
    const at::NoGradGuard no_grad;
    const auto value = buffer.is_complex() ? at::view_as_complex(stored) : stored;
    buffer.resize_(value.sizes()).copy_(value);
  }
}

std::string Replica::digest_of_parameters() const {
  const auto tensors = plain(named_);
  return digest({tensors.begin(), tensors.end()});
}

std::string Replica::first_drifted() const {
  const auto found = differing(plain(named_));
  return found.empty() ? "" : found.front().first;
}

std::string Replica::first_non_finite() const {
  auto tensors = plain(named_);
  for (auto& [name, tensor] : tensors) {
    if (infinite_by_design_.contains(name)) tensor = tensor.masked_fill(tensor.isinf(), 0);
  }
  return step::first_non_finite({tensors.begin(), tensors.end()});
}

std::vector<std::int64_t> Replica::signature() const {
  const auto modes = model_.training_modes();
  std::vector<std::int64_t> numbers(modes.begin(), modes.end());
  for (const auto& parameter : distinct_) {
    numbers.push_back(parameter.requires_grad() ? 1 : 0);
    numbers.push_back(reinterpret_cast<std::int64_t>(parameter.const_data_ptr()));
  }
  for (const auto& buffer : first_buffers_) {
    numbers.push_back(buffer.numel());
    numbers.push_back(reinterpret_cast<std::int64_t>(buffer.const_data_ptr()));
  }
  return numbers;
}

}  // namespace yoke::data_parallel
