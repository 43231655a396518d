#pragma once

#include "trainer/kernels/second_stream.hpp"

namespace yoke::trainer::kernels {

/// The weights of one forward pass, all cast by one kernel, where autocast launches one for each.
///
/// Their gradients are cast back in a few groups, each as soon as it is complete, so the all-reduce
/// still overlaps the backward pass. A group's end is also where the second stream is waited for.
class PassWeights {
 public:
  explicit PassWeights(const KernelSet& kernels);

  /// Returns a parameter in the kernels' type. It is undefined unless the parameter is one of the
  /// set's weights, and for a second reader, whose gradient autograd would add too early.
  at::Tensor take(const at::Tensor& parameter);

  /// The gradient of what take() gave may be computed on this.
  [[nodiscard]] const std::shared_ptr<SecondStream>& stream() const { return stream_; }

 private:
  void attach_group(std::size_t first);

  const Tensors& parameters_;
  Tensors casts_;
  std::size_t attached_ = 0;  ///< Autograd knows of so many of the casts.
  std::size_t group_bytes_ = 0;
  std::shared_ptr<SecondStream> stream_;
};

}  // namespace yoke::trainer::kernels
