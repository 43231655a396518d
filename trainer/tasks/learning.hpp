#pragma once

// What a whole network and a pipeline's stage both learn with.

#include "runtime/torch/step/train_step.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/data/data_loader.hpp"
#include "trainer/graph/network.hpp"
#include "yoke/torch/optimizer.hpp"

namespace yoke::trainer {

/// The cross-entropy of a network's heads.
class ClassificationLoss {
 public:
  ClassificationLoss(const Network& network, const Settings& settings, c10::Device device);

  // These two must come before the first training step.
  /// Sets what each sample's loss is multiplied by.
  void set_sample_weight(double weight) { sample_weight_.fill_(weight); }
  /// Weighs each class of the training set alike.
  void balance_classes(const Dataset& data);

  /// Reports the main head's loss, as a sum over the samples, and learns from that of all heads.
  [[nodiscard]] step::Loss of(const std::vector<at::Tensor>& logits, const Batch& batch) const;

 private:
  [[nodiscard]] at::Tensor of_head(const at::Tensor& head, const Batch& batch) const;

  const Network& network_;
  const Settings& settings_;
  at::Tensor sample_weight_;
  at::Tensor class_weights_;  ///< It is undefined if all samples have the same weight.
};

/// Takes some or all of the network's trained parameters.
Optimizer make_optimizer(const NamedTensors& parameters, const Network& network,
                         const Settings& settings);

/// Gives zeros to each parameter that has no gradient, and makes sparse ones dense.
void complete_gradients(const std::vector<at::Tensor>& parameters);

/// Seeds the device's generator for one shard of a training step.
void seed_dropout(c10::Device device, std::int64_t seed, std::int64_t step, int shard);

}  // namespace yoke::trainer
