#pragma once

#include "topology/indexes.hpp"

namespace yoke::topology {

/// Returns the CPU affinity of the calling thread.
Indexes current_cpus();

/// Sets the CPU affinity of the calling thread, which its later threads and children inherit.
/// Throws std::system_error if the kernel refuses.
void bind_cpus(const Indexes& cpus);

/// Makes the calling thread allocate from these NUMA nodes until they are full, and then from the
/// others. If the kernel refuses, memory comes from the running CPU's node, which is nearly the
/// same.
void prefer_memory(const Indexes& numa);

/// Returns whether this thread has a memory policy, such as from srun's --mem-bind or numactl.
bool has_memory_policy();

}  // namespace yoke::topology
