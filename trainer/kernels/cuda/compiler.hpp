#pragma once

#include "base/cache.hpp"
#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels::cuda {

/// Returns the kernels for a GPU's compute capability, such as 90, from the cache or else from
/// NVRTC. That needs no GPU. A GPU that is newer than NVRTC gets PTX, which its driver compiles.
/// Throws std::runtime_error with the compiler's log.
std::string compiled_kernels(NumberType type, int capability, Cache& cache);

}  // namespace yoke::trainer::kernels::cuda
