#pragma once

#include <cstddef>
#include <string>

#include "trainer/kernels/backend.hpp"
#include "trainer/kernels/cuda/tiling.hpp"

namespace yoke::trainer::kernels::cuda {

/// Says which kernel runs a call, and on which grid of `block_threads`.
struct Launch {
  std::string kernel;
  const void* arguments = nullptr;  ///< This points into the call.
  Tiling tiling{};
  unsigned tiles = 1, shares = 1;
};

/// Returns the bytes of zeros that a stream needs as its scratch.
std::size_t scratch_bytes(int multiprocessors);

Launch plan_launch(const Call& call, NumberType type, int multiprocessors, void* scratch);

}  // namespace yoke::trainer::kernels::cuda
