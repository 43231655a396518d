#include "runtime/torch/data_parallel/optimizers.hpp"

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace yoke::data_parallel {
namespace {

using Family = ProgramOptimizer::Family;

/// Returns the learning rate with which a group resumes. A schedule had moved it from `first` to
/// `reached`, and the program now starts it at `wanted`.
double resumed_learning_rate(double first, double reached, double wanted) {
  if (wanted == first) return reached;
  return first == 0 ? wanted : reached / first * wanted;
}

Scaling usual_scaling(Family family) {
  if (family == Family::sgd) return Scaling::linear;
  return family == Family::lbfgs ? Scaling::none : Scaling::sqrt;
}

}  // namespace

Optimizers::Optimizers(std::vector<ProgramOptimizer*> all, const DataParallelOptions& options)
    : all_(std::move(all)), options_(options) {
  for (const auto* optimizer : all_) group_sizes_.push_back(optimizer->group_sizes());
}

TensorList Optimizers::parameters() const {
  TensorList found;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const auto groups = all_[i]->groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      for (std::size_t place = 0; const auto& tensor : groups[group]) {
        found.emplace_back(fmt::format("optimizer{}.group{}.{}", i, group, place++), tensor);
      }
    }
  }
  return found;
}

Listing Optimizers::listing() const {
  Listing listing;
  for (const auto* optimizer : all_) {
    listing.emplace_back(fmt::format("optimizer {}", listing.size()),
                         fmt::format("{} over {} tensors", optimizer->name(),
                                     fmt::join(optimizer->group_sizes(), " and ")));
  }
  return listing;
}

std::vector<std::vector<double>> Optimizers::learning_rates() const {
  std::vector<std::vector<double>> all;
  all.reserve(all_.size());
  for (const auto* optimizer : all_) all.push_back(optimizer->learning_rates());
  return all;
}

std::vector<std::string> Optimizers::scale_for(const StoredState& run) {
  // No batch is larger than the data, here or on the one GPU for which the rates were tuned.
  const auto global_batch = std::min(run.global_batch, run.samples);
  const auto tuned_for = std::min(options_.batch, run.samples);
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const auto scaling = options_.scaling.value_or(usual_scaling(all_[i]->family()));
    const auto& factor = factors_.emplace_back(
        scaled_schedule(1, rate_factor(scaling, global_batch, tuned_for), Schedule::Decay::constant,
                        run.planned_epochs, run.samples, options_.warmup_epochs));
    const auto& rates = run.first_rates[i];
    if (rates.empty() && (factor.peak != 1 || factor.warmup_samples > 0)) {
      throw std::invalid_argument(fmt::format("{}'s learning rate cannot be scaled: {}",
                                              all_[i]->name(), all_[i]->how_to_scale()));
    }
    if (rates.empty()) continue;
    const Schedule schedule{rates[0] * factor.start, rates[0] * factor.peak, factor.warmup_samples};
    if (i == 0) peak_learning_rate_ = schedule.peak;
    const auto arithmetic =
        describe_rate(rates[0], scaling, global_batch, tuned_for, schedule, run.samples);
    lines.push_back(arithmetic + "; " + all_[i]->name());
  }
  return lines;
}

double Optimizers::largest_factor() const {
  double largest = 0;
  for (const auto& factor : factors_) largest = std::max(largest, factor.peak);
  return largest;
}

bool Optimizers::need_closure() const {
  return std::ranges::count(all_, Family::lbfgs, &ProgramOptimizer::family) > 0;
}

at::Tensor Optimizers::step(std::size_t index, const Closure& closure, std::int64_t samples_seen,
                            double& learning_rate) const {
  if (index >= all_.size()) {
    throw std::logic_error(
        "step() was given an optimizer that DataParallel was not; give it a list of them all");
  }
  auto& optimizer = *all_[index];
  if (optimizer.group_sizes() != group_sizes_[index]) {
    throw std::logic_error(
        "an optimizer has been given more parameters since DataParallel was made; give it all of "
        "them from the start, and freeze those that are to wait");
  }
  const double times = factors_[index].rate_after(samples_seen);
  const auto rates = optimizer.learning_rates();
  learning_rate = rates.empty() ? 0 : rates[0] * times;
  auto scaled = rates;
  for (auto& rate : scaled) rate *= times;
  optimizer.set_learning_rates(scaled);
  const auto put_back = c10::make_scope_exit([&] { optimizer.set_learning_rates(rates); });
  return optimizer.step(closure);
}

NamedTensors Optimizers::state() const {
  NamedTensors all;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    for (const auto& [name, tensor] : all_[i]->state()) all[std::to_string(i) + name] = tensor;
  }
  return all;
}

void Optimizers::restore(const NamedTensors& state,
                         const std::vector<std::vector<double>>& first_rates, c10::Device device,
                         std::vector<std::string>& notes) const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    auto& optimizer = *all_[i];
    const auto name = optimizer.name();
    auto rates = optimizer.learning_rates();
    try {
      if (!optimizer.restore(with_prefix(state, std::to_string(i)), device)) {
        notes.push_back(name + " defines no save() and load(), so any state of it starts anew");
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{} cannot load its state: {}", name, error.what()));
    }
    const auto reached = optimizer.learning_rates();
    for (std::size_t group = 0; group < std::min(rates.size(), first_rates[i].size()); ++group) {
      const double first = first_rates[i][group];
      if (rates[group] != first) {
        notes.push_back(
            fmt::format("now {}'s learning rate is {} (was {})", name, rates[group], first));
      }
      rates[group] = resumed_learning_rate(first, reached[group], rates[group]);
    }
    optimizer.set_learning_rates(rates);
  }
}

}  // namespace yoke::data_parallel
