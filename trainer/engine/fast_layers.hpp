#pragma once

// Layers that take the kernels of cpu_kernels.hpp where they can, and LibTorch's elsewhere.

#include <ATen/core/Tensor.h>

#include "trainer/models/graph.hpp"

namespace yoke::trainer {

at::Tensor selu_in_place(at::Tensor x);
at::Tensor max_pool(const at::Tensor& x, const Pool& pool);

}  // namespace yoke::trainer
