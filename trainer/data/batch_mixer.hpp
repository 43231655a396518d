#pragma once

// Colour jitter, mixup and CutMix. They follow the BatchTransform, and a CUDA graph can capture
// them.

#include <ATen/core/Tensor.h>

#include "trainer/data/augmenter.hpp"

namespace yoke::trainer {

struct Batch {
  at::Tensor images, labels;
  /// If these are defined, each image has this share of its own label, and the rest of the other.
  at::Tensor own_shares{}, other_labels{};
};

class BatchMixer {
 public:
  BatchMixer(const Preprocessing& preprocessing, c10::Device device);

  /// Takes normalised images, and the table of their blends. Each image is mixed with the one at
  /// its place from the batch's other end.
  [[nodiscard]] Batch apply(Batch batch, const at::Tensor& blends, Augmentation augmentation) const;

 private:
  [[nodiscard]] at::Tensor jitter(const at::Tensor& images, const at::Tensor& blends) const;

  at::Tensor mean_, deviation_, luma_, rows_, columns_;
};

}  // namespace yoke::trainer
