#include "yoke/torch/data_parallel.hpp"

#include <algorithm>
#include <utility>

#include "runtime/torch/data_parallel/libtorch_program.hpp"
#include "runtime/torch/data_parallel/run.hpp"

namespace yoke {
namespace data_parallel {

/// Holds what a Run sees of a C++ program.
struct LibTorchProgram {
  LibTorchModel model;
  std::vector<LibTorchOptimizer> optimizers;

  std::vector<ProgramOptimizer*> list_optimizers() {
    std::vector<ProgramOptimizer*> list;
    list.reserve(optimizers.size());
    for (auto& optimizer : optimizers) list.push_back(&optimizer);
    return list;
  }
};

}  // namespace data_parallel

class DataParallel::Run : private data_parallel::LibTorchProgram, public data_parallel::Run {
 public:
  Run(World& world, const torch::nn::Module& module, const DataParallel::Optimizers& all,
      const DataParallelOptions& options)
      : LibTorchProgram{data_parallel::LibTorchModel(module), {all.begin(), all.end()}},
        data_parallel::Run(world, model, list_optimizers(), options) {}

  /// Returns the number of optimizers if this is not one of them.
  [[nodiscard]] std::size_t index_of(const torch::optim::Optimizer& optimizer) const {
    const auto wraps_it = [&](const auto& each) { return each.wraps(optimizer); };
    return std::ranges::find_if(optimizers, wraps_it) - optimizers.begin();
  }
};

DataParallel::DataParallel(World& world, torch::nn::Module& module, const Optimizers& optimizers,
                           const DataParallelOptions& options)
    : run_(std::make_unique<Run>(world, module, optimizers, options)) {}

DataParallel::~DataParallel() = default;

Loop<std::int64_t> DataParallel::epochs() {
  return {[this] { return run_->next_epoch(); }, [this] { run_->finish(); }};
}

Loop<at::Tensor> DataParallel::batches() {
  auto next = [this, all = indices(),
               taken = std::size_t{0}]() mutable -> std::optional<at::Tensor> {
    before_batch();
    if (!begin_batch(taken < all.size())) return std::nullopt;
    return all[taken++];
  };
  return {std::move(next), [this] { after_batches(); }};
}

at::Tensor DataParallel::backward(const at::Tensor& loss, bool retain_graph) {
  return run_->backward(loss, retain_graph);
}

at::Tensor DataParallel::step(torch::optim::Optimizer& optimizer,
                              const std::function<at::Tensor()>& closure) {
  return run_->step(run_->index_of(optimizer), closure);
}

at::Tensor DataParallel::train_step(const std::vector<at::Tensor>& inputs, const LossFunction& loss,
                                    const TrainStepOptions& options) {
  return run_->train_step(inputs, loss, loss.target_type().hash_code(), options);
}

std::vector<at::Tensor> DataParallel::indices() const { return run_->indices(); }
std::int64_t DataParallel::steps() const { return run_->steps(); }
double DataParallel::fraction_done() const { return run_->fraction_done(); }
void DataParallel::before_batch() { run_->before_batch(); }
bool DataParallel::begin_batch(bool loader_has_one) { return run_->begin_batch(loader_has_one); }
void DataParallel::after_batches() { run_->after_batches(); }

}  // namespace yoke
