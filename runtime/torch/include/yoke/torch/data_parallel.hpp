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
  std::int64_t samples = 0;  ///< The size of the data set.
  std::int64_t batch = 0;    ///< The batch size on one GPU, for which the learning rates are right.
  std::int64_t epochs = 1;
  std::filesystem::path out{};  ///< The same folder resumes. The default is one under runs/.

  std::int64_t global_batch = 0;  ///< The default is `batch` for each rank.
  /// The default is linear for SGD, none for LBFGS, and sqrt for the rest.
  std::optional<Scaling> scaling{};
  std::optional<double> warmup_epochs{};  ///< By default the warm-up grows with the scaling.
  bool shuffle = true, drop_last = false;

  std::int64_t checkpoint_steps = 0;  ///< If it is not 0, a save also follows every so many steps.
  std::chrono::duration<double> checkpoint_period = std::chrono::minutes(10);
  bool requeue = false;   ///< Whether to requeue the batch job after a stop for its time limit.
  bool compress = false;  ///< Whether gradients travel as bfloat16.
  bool trace = false;     ///< Whether to write trace.json.
};

struct TrainStepOptions {
  /// The gradients' joint norm is clipped to this, unless it is 0. The default is 1 if a learning
  /// rate is scaled more than 8 times, and otherwise 0.
  std::optional<double> max_gradient_norm{};
  /// Turn it off, on all ranks, if the loss function does anything on the host that matters.
  bool cuda_graph = true;
};

/// Trains a module on all ranks as one process would on the global batch.
///
///     DataParallel parallel(world, *model, optimizer, {.samples = 50000, .batch = 32});
///     for (const auto epoch : parallel.epochs()) {
///       for (const auto& indices : parallel.batches()) {
///         optimizer.zero_grad();
///         parallel.backward(mean_loss(indices));
///         parallel.step(optimizer);
///       }
///     }
///
/// Every rank makes the same calls, on one thread, and leaves a loop early only if all do. Between
/// two training steps the loops may save a checkpoint. On a signal, or near the job's time limit,
/// they save and then call World::stop() with status 75.
class DataParallel {
 public:
  using Optimizers = std::vector<std::reference_wrapper<torch::optim::Optimizer>>;
  /// Takes a batch on the device, and returns the mean loss over its samples.
  using LossFunction = std::function<at::Tensor(const std::vector<at::Tensor>& inputs)>;

  /// Checks that the ranks have the same model and options. If the folder holds a checkpoint, it
  /// loads the module and the optimizers from that. Otherwise all ranks get rank 0's parameters and
  /// buffers. The world, the module and the optimizers must outlive it.
  DataParallel(World& world, torch::nn::Module& module, const Optimizers& optimizers,
               const DataParallelOptions& options);
  DataParallel(World& world, torch::nn::Module& module, torch::optim::Optimizer& optimizer,
               const DataParallelOptions& options)
      : DataParallel(world, module, Optimizers{optimizer}, options) {}
  ~DataParallel();

  /// Gives the epochs that are left, counted from 0. After the last, the model is saved and the
  /// verdict is printed.
  [[nodiscard]] Loop<std::int64_t> epochs();

  /// Gives this rank's part of each batch that is left in the epoch, as sample indices on the CPU.
  /// No part is empty. After the last batch, the ranks' buffers are made the same.
  [[nodiscard]] Loop<at::Tensor> batches();

  /// Gives the same batches from a loader that follows indices(), such as a DataLoader with a
  /// yoke::Sampler.
  template <class Loader>
  [[nodiscard]] auto batches(Loader& loader) {
    using Batch = std::decay_t<decltype(*loader.begin())>;
    const auto shared = std::make_shared<std::optional<decltype(loader.begin())>>();
    const auto next = [this, &loader, shared]() -> std::optional<Batch> {
      before_batch();
      auto& position = *shared;
      if (position) {
        ++*position;
      } else {
        position.emplace(loader.begin());
      }
      if (!begin_batch(*position != loader.end())) return std::nullopt;
      return **position;
    };
    return Loop<Batch>(next, [this] { after_batches(); });
  }

  /// Returns what batches() has yet to give in this epoch.
  [[nodiscard]] std::vector<at::Tensor> indices() const;

  /// Replaces a training step's last loss.backward(). The loss must be the mean over this rank's
  /// samples. Afterwards every rank has the gradients of the global batch. Returns that batch's
  /// loss, without waiting for the device.
  at::Tensor backward(const at::Tensor& loss, bool retain_graph = false);

  /// Replaces optimizer.step(). The optimizer's learning rates are scaled and warmed up for the
  /// call, and then put back.
  at::Tensor step(torch::optim::Optimizer& optimizer,
                  const std::function<at::Tensor()>& closure = nullptr);

  /// Replaces a whole training step. It clears the gradients, moves `inputs` to the device, calls
  /// backward() on their `loss`, clips, and calls step() for each optimizer. Returns the loss of
  /// the global batch, without waiting for the device.
  ///
  /// On GPUs, once the inputs have kept their shapes for a few steps, both passes and the
  /// all-reduce are replayed from a CUDA graph, and `loss` is no longer called. So all that varies
  /// from step to step must be in `inputs`, or in a tensor on the device that is changed in place.
  at::Tensor train_step(const std::vector<at::Tensor>& inputs, const LossFunction& loss,
                        const TrainStepOptions& options = {});

  /// Returns the number of training steps in all starts of the run.
  [[nodiscard]] std::int64_t steps() const;
  /// Returns the part of the run's samples that came before this batch, from 0 to 1. A learning
  /// rate schedule should follow this.
  [[nodiscard]] double fraction_done() const;

 private:
  void before_batch();
  bool begin_batch(bool loader_has_one);
  void after_batches();

  class Run;
  std::unique_ptr<Run> run_;
};

}  // namespace yoke
