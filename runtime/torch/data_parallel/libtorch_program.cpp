#include "runtime/torch/data_parallel/libtorch_program.hpp"

#include <c10/util/Type.h>
#include <torch/nn/module.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/sgd.h>
#include <torch/serialize/archive.h>

#include <set>
#include <sstream>

namespace yoke::data_parallel {
namespace {

using TorchOptimizer = torch::optim::Optimizer;

std::string without_namespaces(const std::string& name) { return name.substr(name.rfind(':') + 1); }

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

LibTorchModel::LibTorchModel(const torch::nn::Module& module)
    : module_(module), submodules_(module.modules(/*include_self=*/false)) {}

std::string LibTorchModel::name() const {
  auto name = without_namespaces(module_.name());
  return name.ends_with("Impl") ? name.substr(0, name.size() - 4) : name;
}

TensorList LibTorchModel::parameters() const { return module_.named_parameters().pairs(); }

TensorList LibTorchModel::buffers() const { return module_.named_buffers().pairs(); }

std::vector<bool> LibTorchModel::training_modes() const {
  std::vector<bool> modes{module_.is_training()};
  for (const auto& submodule : submodules_) modes.push_back(submodule->is_training());
  return modes;
}

std::string LibTorchModel::how_to_get_device() const {
  return "the device that yoke::prepare_device() gives";
}

std::string LibTorchOptimizer::name() const {
  return without_namespaces(c10::demangle(typeid(optimizer_).name()));
}

ProgramOptimizer::Family LibTorchOptimizer::family() const {
  if (dynamic_cast<const torch::optim::SGD*>(&optimizer_) != nullptr) return Family::sgd;
  if (dynamic_cast<const torch::optim::LBFGS*>(&optimizer_) != nullptr) return Family::lbfgs;
  return Family::other;
}

std::vector<std::vector<at::Tensor>> LibTorchOptimizer::groups() const {
  std::vector<std::vector<at::Tensor>> all;
  for (const auto& group : optimizer_.param_groups()) all.push_back(group.params());
  return all;
}

std::vector<std::size_t> LibTorchOptimizer::group_sizes() const {
  std::vector<std::size_t> sizes;
  for (const auto& group : optimizer_.param_groups()) sizes.push_back(group.params().size());
  return sizes;
}

std::vector<double> LibTorchOptimizer::learning_rates() const {
  std::vector<double> rates;
  try {
    for (const auto& group : optimizer_.param_groups()) rates.push_back(group.options().get_lr());
  } catch (const c10::Error&) {
    rates.clear();  // Its options do not define get_lr().
  }
  return rates;
}

void LibTorchOptimizer::set_learning_rates(const std::vector<double>& rates) {
  for (std::size_t i = 0; i < rates.size(); ++i) {
    optimizer_.param_groups()[i].options().set_lr(rates[i]);
  }
}

std::string LibTorchOptimizer::how_to_scale() const {
  return "define get_lr() and set_lr() in its options, or set .scaling to Scaling::none";
}

at::Tensor LibTorchOptimizer::step(const Closure& closure) { return optimizer_.step(closure); }

NamedTensors LibTorchOptimizer::state() {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  drop_scratch(optimizer_);
  with_each_parameter_once(optimizer_, [&] { optimizer_.save(archive); });
  std::ostringstream stream;
  archive.save_to(stream);
  auto bytes = std::move(stream).str();
  return {{"", at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte).clone()}};
}

bool LibTorchOptimizer::restore(const NamedTensors& state, c10::Device device) {
  if (!state.contains("")) throw std::invalid_argument("a Python program has saved it");
  const auto& bytes = state.at("");
  const auto own = optimizer_.param_groups();
  torch::serialize::InputArchive archive;
  try {
    archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(), device);
    with_each_parameter_once(optimizer_, [&] { optimizer_.load(archive); });
  } catch (const c10::Error& error) {
    throw std::invalid_argument(error.msg());
  }
  const auto reached = learning_rates();
  for (std::size_t group = 0; group < own.size(); ++group) {
    optimizer_.param_groups()[group].set_options(own[group].options().clone());
  }
  set_learning_rates(reached);
  return !archive.keys().empty();
}

}  // namespace yoke::data_parallel
