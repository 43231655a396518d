#pragma once

#include <ATen/core/Tensor.h>

#include "trainer/data/augmenter.hpp"
#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer {

/// Augments and normalises batches on the device. A CUDA graph can capture it.
class BatchTransform {
 public:
  BatchTransform(Shape shape, const Preprocessing& preprocessing, c10::Device device);

  /// Takes bytes in NHWC order, and the batch's table of choices. If it `gathers`, the bytes are
  /// those of all stored samples. Returns images of the set's image type that are indexed as NCHW,
  /// with channels last in memory.
  [[nodiscard]] at::Tensor apply(at::Tensor pixels, const at::Tensor& choices, bool gathers,
                                 Augmentation augmentation,
                                 const kernels::KernelSet& kernels) const;

 private:
  [[nodiscard]] at::Tensor in_one_kernel(const at::Tensor& pixels, const at::Tensor& choices,
                                         bool gathers, Augmentation augmentation,
                                         const kernels::KernelSet& kernels) const;
  [[nodiscard]] at::Tensor shift_and_flip(const at::Tensor& pixels, const at::Tensor& choices,
                                          bool pad_with_zeros) const;
  [[nodiscard]] at::Tensor normalise(const at::Tensor& pixels) const;
  void cut_out(const at::Tensor& images, const at::Tensor& choices) const;

  Shape shape_;
  at::Tensor gain_, offset_, rows_, columns_;
};

}  // namespace yoke::trainer
