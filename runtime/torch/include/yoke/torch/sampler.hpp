#pragma once

#include <torch/data/samplers/base.h>

#include "yoke/torch/data_parallel.hpp"

namespace yoke {

/// Gives a DataLoader this rank's batches, like DistributedSampler. The data loader's own batch
/// size has no effect, and its drop_last must be off.
///
///     auto loader = torch::data::make_data_loader(dataset, Sampler(parallel), options);
///     for (auto& batch : parallel.batches(*loader)) ...
class Sampler : public torch::data::samplers::Sampler<> {
 public:
  explicit Sampler(const DataParallel& parallel) : parallel_(&parallel) {}

  void reset(std::optional<std::size_t> /*new_size*/ = std::nullopt) override {
    batches_ = parallel_->indices();
    taken_ = 0;
  }

  std::optional<std::vector<std::size_t>> next(std::size_t /*batch_size*/) override {
    if (taken_ == batches_.size()) return std::nullopt;
    const auto& batch = batches_[taken_++];
    const auto* first = batch.const_data_ptr<std::int64_t>();
    return std::vector<std::size_t>(first, first + batch.numel());
  }

  // There is nothing to save, because the run's checkpoints hold the position in the epoch.
  void save(torch::serialize::OutputArchive& /*archive*/) const override {}
  void load(torch::serialize::InputArchive& /*archive*/) override {}

 private:
  const DataParallel* parallel_;
  std::vector<at::Tensor> batches_;
  std::size_t taken_ = 0;
};

}  // namespace yoke
