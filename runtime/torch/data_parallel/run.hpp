#pragma once

// A Run is the front on the RunController behind DataParallel, in C++ and in Python. The program's
// own loops drive it:
//
//     next_epoch        ends the epoch before it, whose last lines have now run; may save or stop
//       before_batch    ends the batch before it, and may end a sync interval, save or stop
//       begin_batch     follows once the program's loader has the batch
//         backward and step, or train_step, which are a ProgramStep's
//       after_batches   ends the last batch and sync interval, and unifies the buffers
//     finish            follows the last epoch, or a break out of the loop
//
// Caveat: the program marks neither its data loading nor its progress. An OperationWatch stands in
// for such marks. It is on outside the forward and backward passes, where it costs little.

#include "runtime/torch/data_parallel/module_callbacks.hpp"
#include "runtime/torch/data_parallel/operation_watch.hpp"
#include "runtime/torch/data_parallel/program_step.hpp"
#include "runtime/training/run_controller.hpp"

namespace yoke::data_parallel {

/// Its calls have the contracts of DataParallel's and ProgramStep's.
class Run {
 public:
  /// The world, the model and the optimizers must outlive it.
  Run(World& world, ProgramModel& model, std::vector<ProgramOptimizer*> optimizers,
      DataParallelOptions options);
  ~Run();

  std::optional<std::int64_t> next_epoch();
  void finish();

  [[nodiscard]] std::vector<at::Tensor> indices() const;
  void before_batch();
  bool begin_batch(bool loader_has_one);
  void after_batches();

  at::Tensor backward(const at::Tensor& loss, bool retain_graph, const at::Tensor& scale = {});
  at::Tensor step(std::size_t optimizer, const Closure& closure);
  at::Tensor train_step(const std::vector<at::Tensor>& inputs,
                        const DataParallel::LossFunction& loss, std::size_t loss_id,
                        const TrainStepOptions& options);

  /// Adds a validation metric to the last training step's. Outside the epochs, it does nothing.
  void log_metric(const std::string& name, double value);

  [[nodiscard]] std::int64_t steps() const { return state_.step + (step_.has_stepped() ? 1 : 0); }
  [[nodiscard]] double fraction_done() const;
  [[nodiscard]] std::int64_t batches_per_epoch() const;
  [[nodiscard]] bool is_all_reduce_open() const { return step_.is_all_reduce_open(); }
  /// Stops watching this thread's operations, for a run that will not be destroyed.
  void abandon() { watch_.turn(false); }

 private:
  enum class Where : std::uint8_t {
    before_run,
    between_epochs,
    before_batches,
    between_batches,
    in_batch,
    after_batches,
    after_run
  };

  [[nodiscard]] bool has_ended() const;
  [[nodiscard]] std::int64_t samples_before_batch() const;
  [[nodiscard]] training::RunSpec spec() const;
  void start();
  void end_supervision();
  void seed_generators(Random random);
  void observe(c10::ArrayRef<const c10::IValue> inputs);
  void end_loading();
  void end_batch();

  World& world_;
  const DataParallelOptions options_;
  Optimizers optimizers_;
  Replica replica_;
  training::Checkpointer checkpointer_;
  StoredState stored_;
  training::TrainState& state_ = stored_.train;
  training::BatchSharding sharding_;
  ModuleCallbacks callbacks_;
  ProgramStep step_;
  OperationWatch watch_{[this](auto inputs) { observe(inputs); }};
  std::optional<training::RunController> controller_;
  std::optional<bool> supervised_before_;

  Where where_ = Where::before_run;
  bool loading_ = false;                  ///< The batch has not reached the model yet.
  std::uint64_t nodes_before_batch_ = 0;  ///< This counts the nodes that autograd has made.
};

}  // namespace yoke::data_parallel
