#pragma once

// Runs the CUDA kernels' own source on the CPU, on the grids that a GPU would get. It shows whether
// they are right, and nothing about their speed or about the order of memory between blocks.

#include <memory>

#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels {

std::unique_ptr<Backend> make_cuda_on_cpu(NumberType type, int multiprocessors);

}  // namespace yoke::trainer::kernels
