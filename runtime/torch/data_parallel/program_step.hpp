#pragma once

#include "runtime/torch/data_parallel/module_step.hpp"
#include "runtime/torch/data_parallel/optimizers.hpp"

namespace yoke::data_parallel {

/// Does what a program asks for within a batch: backward() and step(), or train_step(). These have
/// the contracts of DataParallel's, and throw std::logic_error if they come in the wrong order.
class ProgramStep {
 public:
  struct Batch {
    std::int64_t size = 0;          ///< This counts the samples of all ranks.
    bool full = false;              ///< It is not the epoch's short last batch.
    double weight = 0;              ///< This rank's mean loss counts so much in the global one.
    std::int64_t samples_seen = 0;  ///< The warm-up follows this.
  };

  /// What a batch that had a training step leaves behind.
  struct Update {
    double learning_rate = 0;
    at::Tensor loss{};  ///< It is a double on the device, or undefined if yoke was shown none.
    bool replayed = false;
  };

  /// Collective.
  ProgramStep(World& world, const Replica& replica, const Optimizers& optimizers,
              Timeline& timeline, bool compress);

  /// Collective if the last batch's gradients are still `accumulating`.
  void begin_batch(const Batch& batch, bool accumulating);
  /// Returns nothing if the batch had no training step.
  std::optional<Update> end_batch();

  /// The program may have multiplied the loss by a `scale`, which the result then leaves out.
  at::Tensor backward(const at::Tensor& loss, bool retain_graph, const at::Tensor& scale);
  at::Tensor step(std::size_t optimizer, const Closure& closure);
  at::Tensor train_step(const std::vector<at::Tensor>& inputs,
                        const DataParallel::LossFunction& loss, std::size_t loss_id,
                        const TrainStepOptions& options);

  [[nodiscard]] std::int64_t batch_size() const { return batch_.size; }
  [[nodiscard]] bool has_stepped() const { return stepped_; }
  /// Returns whether an exception has left an all-reduce running, which still uses the buckets.
  [[nodiscard]] bool is_all_reduce_open() const { return all_reduce_open_; }
  [[nodiscard]] std::int64_t gradient_bytes() const { return reducer_.bytes(); }

 private:
  void open_all_reduce();
  void close_all_reduce();
  void all_reduce_gradients(const std::function<void()>& backward_pass);
  at::Tensor all_reduce_loss(const at::Tensor& own);
  void clip_gradients(double max_norm);

  World& world_;
  const Replica& replica_;
  const Optimizers& optimizers_;
  Timeline& timeline_;
  DynamicReducer reducer_;
  std::optional<ModuleStep> module_step_;  ///< The first train_step() makes it.

  Batch batch_;
  std::int64_t batches_ = 0;  ///< This counts the batches of this start.
  Update update_;
  bool all_reduced_ = false, stepped_ = false;
  bool all_reduce_open_ = false;  ///< An exception leaves it set, as the ranks then disagree.
};

/// Throws std::logic_error with the `rule` that a program has broken, unless it `holds`.
inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

}  // namespace yoke::data_parallel
