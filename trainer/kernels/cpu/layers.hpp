#pragma once

// These layers take yoke's CPU kernels where those apply, and LibTorch's elsewhere.

#include <ATen/core/Tensor.h>

namespace yoke::trainer {

at::Tensor selu_in_place(at::Tensor x);
at::Tensor max_pool_2x2(const at::Tensor& x);

}  // namespace yoke::trainer
