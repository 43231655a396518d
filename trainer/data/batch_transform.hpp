#pragma once

#include <ATen/core/Tensor.h>

#include "trainer/data/augmenter.hpp"

namespace yoke::trainer {

/// Augments and normalises batches on the device. A CUDA graph can capture it.
class BatchTransform {
 public:
  BatchTransform(Shape shape, const Preprocessing& preprocessing, c10::Device device);

  /// Takes bytes in NHWC order, and the batch's table of choices. Returns floats that are indexed
  /// as NCHW, with channels last in memory.
  [[nodiscard]] at::Tensor apply(at::Tensor pixels, const at::Tensor& choices,
                                 Augmentation augmentation) const;

 private:
  [[nodiscard]] at::Tensor shift_and_flip(const at::Tensor& pixels, const at::Tensor& choices,
                                          bool pad_with_zeros) const;
  [[nodiscard]] at::Tensor normalise(const at::Tensor& pixels) const;
  void cut_out(const at::Tensor& images, const at::Tensor& choices) const;

  Shape shape_;
  at::Tensor gain_, offset_, rows_, columns_;
};

}  // namespace yoke::trainer
