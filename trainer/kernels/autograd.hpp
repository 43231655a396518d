#pragma once

#include <functional>

#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer::kernels {

/// Takes the saved tensors and the outputs' gradients, and returns the inputs' gradients. An output
/// that nothing read has an undefined gradient.
using Backward = std::function<Tensors(const Tensors& saved, const Tensors& gradients)>;

/// Tells autograd that `outputs` were computed from `inputs`, as a custom Function does, and
/// returns them. The first output may be the first input, written in place. `backward` must hold no
/// tensor of the graph except through `saved`, or that would never be freed.
Tensors attach_backward(const Tensors& inputs, Tensors outputs, Tensors saved, Backward backward);

}  // namespace yoke::trainer::kernels
