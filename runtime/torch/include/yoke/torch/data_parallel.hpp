#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "yoke/scaling.hpp"
#include "yoke/torch/device.hpp"
#include "yoke/torch/loop.hpp"
#include "yoke/world.hpp"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace yoke {

struct DataParallelOptions {
  std::int64_t samples = 0;  ///< in the data
  std::int64_t batch = 0;    ///< that the program has on one GPU, and that its rates are right for
  std::int64_t epochs = 1;
  std::filesystem::path out{};  ///< the same folder resumes; by default one under runs/

  std::int64_t global_batch = 0;          ///< by default `batch` for each rank
  std::optional<Scaling> scaling{};       ///< by default linear for SGD, none for LBFGS, and sqrt for the rest
  std::optional<double> warmup_epochs{};  ///< by default it grows with the scaling
  bool shuffle = true, drop_last = false;

  std::int64_t checkpoint_steps = 0;  ///< if not 0, also save every so many
  std::chrono::duration<double> checkpoint_period = std::chrono::minutes(10);
  bool requeue = false;   ///< the batch job, after a stop for its time limit
  bool compress = false;  ///< gradients travel as bfloat16
  bool trace = false;     ///< write trace.json
};

/// Trains a module on all ranks as one process would on the global batch.
///
///     DataParallel parallel(world, *model, optimizer, {.samples = 50000, .batch = 32, .epochs = 10});
///     for (const auto epoch : parallel.epochs()) {
///       for (const auto& indices : parallel.batches()) {
///         optimizer.zero_grad();
///         parallel.backward(mean_loss(indices));
///         parallel.step(optimizer);
///       }
///     }
///
/// Every rank makes the same calls, on one thread, and leaves a loop early only if all do. Between two steps the loops
/// may save; and on a signal, or near the job's time limit, save and World::stop() with status 75.
class DataParallel {
 public:
  using Optimizers = std::vector<std::reference_wrapper<torch::optim::Optimizer>>;

  /// Checks that the ranks have the same model and options. Then gives all of them rank 0's parameters and buffers; or
  /// those of the folder's last checkpoint, and the optimizers' state. All that it is given must outlive it.
  DataParallel(World& world, torch::nn::Module& module, const Optimizers& optimizers,
               const DataParallelOptions& options);
  DataParallel(World& world, torch::nn::Module& module, torch::optim::Optimizer& optimizer,
               const DataParallelOptions& options)
      : DataParallel(world, module, Optimizers{optimizer}, options) {}
  ~DataParallel();

  /// The epochs that are left, counted from 0. At their end the model is saved and the verdict printed.
  [[nodiscard]] Loop<std::int64_t> epochs();

  /// This rank's part of each batch that is left in the epoch, as sample numbers on the CPU. It is never empty. After
  /// the last, the ranks' buffers are made the same.
  [[nodiscard]] Loop<at::Tensor> batches();

  /// The same batches from a loader that follows indices(), such as a DataLoader with a Sampler.
  template <class Loader>
  [[nodiscard]] auto batches(Loader& loader) {
    using Batch = std::decay_t<decltype(*loader.begin())>;
    using Position = std::optional<decltype(loader.begin())>;
    const auto next = [this, &loader, at = std::make_shared<Position>()]() -> std::optional<Batch> {
      before_batch();
      *at ? void(++**at) : void(at->emplace(loader.begin()));
      if (!begin_batch(**at != loader.end())) return std::nullopt;
      return ***at;
    };
    return Loop<Batch>(next, [this] { after_batches(); });
  }

  /// What batches() has yet to give in this epoch.
  [[nodiscard]] std::vector<at::Tensor> indices() const;

  /// In place of a step's last loss.backward(), for a loss that is the mean over this rank's samples. Afterwards the
  /// gradients are those of the global batch, on every rank. Returns that batch's loss, without waiting for the device.
  at::Tensor backward(const at::Tensor& loss, bool retain_graph = false);

  /// In place of optimizer.step(). The optimizer's rates are scaled and warmed up for the call, and then put back.
  at::Tensor step(torch::optim::Optimizer& optimizer, const std::function<at::Tensor()>& closure = nullptr);

  /// How many batches have had a step(), in all starts of the run.
  [[nodiscard]] std::int64_t steps() const;
  /// The part of the run's samples that came before this batch, from 0 to 1: what a schedule should follow.
  [[nodiscard]] double fraction_done() const;

 private:
  void before_batch();
  bool begin_batch(bool loader_has_one);
  void after_batches();

  class Run;
  std::unique_ptr<Run> run_;
};

}  // namespace yoke
