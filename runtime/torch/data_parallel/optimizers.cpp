#include "runtime/torch/data_parallel/optimizers.hpp"

#include <c10/util/Type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/sgd.h>
#include <torch/serialize/archive.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace yoke::data_parallel {
namespace {

using TorchOptimizer = torch::optim::Optimizer;

std::string name_of(const TorchOptimizer& optimizer) {
  const auto name = c10::demangle(typeid(optimizer).name());
  return name.substr(name.rfind(':') + 1);
}

std::vector<double> learning_rates_of(const TorchOptimizer& optimizer) {
  std::vector<double> rates;
  try {
    for (const auto& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  } catch (const c10::Error&) {
    rates.clear();  // Its options do not define get_lr().
  }
  return rates;
}

std::vector<std::size_t> sizes_of(const TorchOptimizer& optimizer) {
  std::vector<std::size_t> sizes;
  for (const auto& group : optimizer.param_groups()) sizes.push_back(group.params().size());
  return sizes;
}

bool is_lbfgs(const TorchOptimizer& optimizer) {
  return dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr;
}

/// Returns the learning rate with which a group resumes. A schedule had moved it from `first` to
/// `reached`, and the program now starts it at `wanted`.
double resumed_learning_rate(double first, double reached, double wanted) {
  if (wanted == first) return reached;
  return first == 0 ? wanted : reached / first * wanted;
}

Scaling usual_scaling(const TorchOptimizer& optimizer) {
  if (dynamic_cast<const torch::optim::SGD*>(&optimizer) != nullptr) return Scaling::linear;
  return is_lbfgs(optimizer) ? Scaling::none : Scaling::sqrt;
}

/// A shared parameter is in an optimizer once for each of its names, and LibTorch would load a null
/// state for it.
void with_each_parameter_once(TorchOptimizer& optimizer, const std::function<void()>& work) {
  std::vector<std::vector<at::Tensor>> lists;
  std::set<const void*> seen;
  for (auto& group : optimizer.param_groups()) {
    lists.push_back(group.params());
    std::erase_if(group.params(), [&](const at::Tensor& each) {
      return !seen.insert(each.unsafeGetTensorImpl()).second;
    });
  }
  work();
  for (std::size_t i = 0; i < lists.size(); ++i) {
    optimizer.param_groups()[i].params() = std::move(lists[i]);
  }
}

/// LibTorch cannot save LBFGS's scratch list until the history is full. Each step makes it anew if
/// there is none.
void drop_scratch(TorchOptimizer& optimizer) {
  for (auto& [parameter, state] : optimizer.state()) {
    if (auto* lbfgs = dynamic_cast<torch::optim::LBFGSParamState*>(state.get())) {
      lbfgs->al().reset();
    }
  }
}

}  // namespace

Optimizers::Optimizers(DataParallel::Optimizers all, const DataParallelOptions& options)
    : all_(std::move(all)), options_(options) {
  for (const TorchOptimizer& optimizer : all_) group_sizes_.push_back(sizes_of(optimizer));
}

std::vector<std::pair<std::string, at::Tensor>> Optimizers::parameters() const {
  std::vector<std::pair<std::string, at::Tensor>> found;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const auto& groups = all_[i].get().param_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      for (std::size_t place = 0; const auto& tensor : groups[group].params()) {
        found.emplace_back(fmt::format("optimizer{}.group{}.{}", i, group, place++), tensor);
      }
    }
  }
  return found;
}

Listing Optimizers::listing() const {
  Listing listing;
  for (const TorchOptimizer& optimizer : all_) {
    listing.emplace_back(fmt::format("optimizer {}", listing.size()),
                         fmt::format("{} over {} tensors", name_of(optimizer),
                                     fmt::join(sizes_of(optimizer), " and ")));
  }
  return listing;
}

std::vector<std::vector<double>> Optimizers::learning_rates() const {
  std::vector<std::vector<double>> all;
  for (const TorchOptimizer& optimizer : all_) all.push_back(learning_rates_of(optimizer));
  return all;
}

std::vector<std::string> Optimizers::scale_for(const StoredState& run) {
  // No batch is larger than the data, here or on the one GPU for which the rates were tuned.
  const auto global_batch = std::min(run.global_batch, run.samples);
  const auto tuned_for = std::min(options_.batch, run.samples);
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const auto scaling = options_.scaling.value_or(usual_scaling(all_[i]));
    const auto& factor = factors_.emplace_back(
        scaled_schedule(1, rate_factor(scaling, global_batch, tuned_for), Schedule::Decay::constant,
                        run.planned_epochs, run.samples, options_.warmup_epochs));
    const auto& rates = run.first_rates[i];
    if (rates.empty() && (factor.peak != 1 || factor.warmup_samples > 0)) {
      throw std::invalid_argument(
          fmt::format("{}'s learning rate cannot be scaled: define get_lr() and set_lr() in its "
                      "options, or set .scaling to Scaling::none",
                      name_of(all_[i])));
    }
    if (rates.empty()) continue;
    const Schedule schedule{rates[0] * factor.start, rates[0] * factor.peak, factor.warmup_samples};
    if (i == 0) peak_learning_rate_ = schedule.peak;
    const auto arithmetic =
        describe_rate(rates[0], scaling, global_batch, tuned_for, schedule, run.samples);
    lines.push_back(arithmetic + "; " + name_of(all_[i]));
  }
  return lines;
}

double Optimizers::largest_factor() const {
  double largest = 0;
  for (const auto& factor : factors_) largest = std::max(largest, factor.peak);
  return largest;
}

bool Optimizers::need_closure() const { return std::ranges::any_of(all_, is_lbfgs); }

at::Tensor Optimizers::step(TorchOptimizer& optimizer, const std::function<at::Tensor()>& closure,
                            std::int64_t samples_seen, double& learning_rate) const {
  const auto found =
      std::ranges::find(all_, &optimizer, [](TorchOptimizer& each) { return &each; });
  if (found == all_.end()) {
    throw std::logic_error(
        "step() was given an optimizer that DataParallel was not; list them all, as in {first, "
        "second}");
  }
  if (sizes_of(optimizer) != group_sizes_[found - all_.begin()]) {
    throw std::logic_error(
        "an optimizer has been given more parameters since DataParallel was made; give it all of "
        "them from the start, "
        "and freeze those that are to wait");
  }
  const auto& factor = factors_[found - all_.begin()];
  const double times = factor.rate_after(samples_seen);
  const auto rates = learning_rates_of(optimizer);
  const auto scale_by = [&](double by) {
    for (std::size_t i = 0; i < rates.size(); ++i) {
      optimizer.param_groups()[i].options().set_lr(rates[i] * by);
    }
  };
  learning_rate = rates.empty() ? 0 : rates[0] * times;
  scale_by(times);
  auto loss = optimizer.step(closure);
  scale_by(1);
  return loss;
}

NamedTensors Optimizers::state() const {
  NamedTensors all;
  for (TorchOptimizer& optimizer : all_) {
    torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
    drop_scratch(optimizer);
    with_each_parameter_once(optimizer, [&] { optimizer.save(archive); });
    std::ostringstream stream;
    archive.save_to(stream);
    auto bytes = std::move(stream).str();
    all.emplace(std::to_string(all.size()),
                at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone());
  }
  return all;
}

void Optimizers::restore(const NamedTensors& state,
                         const std::vector<std::vector<double>>& first_rates, c10::Device device,
                         std::vector<std::string>& notes) const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    TorchOptimizer& optimizer = all_[i];
    const auto own = optimizer.param_groups();
    const auto wanted = learning_rates_of(optimizer);
    const auto& bytes = state.at(std::to_string(i));
    torch::serialize::InputArchive archive;
    try {
      archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(), device);
      with_each_parameter_once(optimizer, [&] { optimizer.load(archive); });
    } catch (const c10::Error& error) {
      throw std::invalid_argument(
          fmt::format("{} cannot load its state: {}", name_of(optimizer), error.msg()));
    }
    if (archive.keys().empty()) {
      notes.push_back(fmt::format("{} defines no save() and load(), so any state of it starts anew",
                                  name_of(optimizer)));
    }
    const auto reached = learning_rates_of(optimizer);
    for (std::size_t group = 0; group < own.size(); ++group) {
      auto options = own[group].options().clone();
      if (group < wanted.size() && group < first_rates[i].size()) {
        const double first = first_rates[i][group];
        if (wanted[group] != first) {
          notes.push_back(fmt::format("now {}'s learning rate is {} (was {})", name_of(optimizer),
                                      wanted[group], first));
        }
        options->set_lr(resumed_learning_rate(first, reached[group], wanted[group]));
      }
      optimizer.param_groups()[group].set_options(std::move(options));
    }
  }
}

}  // namespace yoke::data_parallel
