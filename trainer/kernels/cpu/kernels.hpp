#pragma once

#include <functional>
#include <memory>

#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels {

/// Calls `work` with each number below `count`, on any threads.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& work)>;

/// Returns the kernels for this CPU's instruction set, or null for fp16. Their results do not
/// depend on the number of threads.
std::unique_ptr<Backend> make_cpu_backend(NumberType type, ParallelFor parallel_for);

}  // namespace yoke::trainer::kernels
