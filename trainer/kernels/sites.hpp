#pragma once

// Describes each of Layers' calls as a Site. `x` has the sizes of the call's input.

#include "trainer/kernels/convolution.hpp"
#include "trainer/kernels/fused.hpp"
#include "trainer/kernels/survey.hpp"

namespace yoke::trainer::kernels {

Site batch_norm_site(at::IntArrayRef x, bool has_skip, Activation activation);
Site bias_site(at::IntArrayRef x, Activation activation);
Site pool_site(at::IntArrayRef x, Pooling pooling);
Site conv_site(Kernel kernel, at::IntArrayRef x, at::IntArrayRef weight, const Convolution& conv);

}  // namespace yoke::trainer::kernels
