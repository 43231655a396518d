#pragma once

#include "topology/indexes.hpp"

namespace yoke::topology {

/// The CPUs that the calling thread may run on.
Indexes current_cpus();

/// Confines the calling thread, and whatever it starts, to `cpus`. Throws std::system_error if the kernel refuses.
void bind_cpus(const Indexes& cpus);

/// Takes new memory from these NUMA nodes while they have any, then from the others. Where the kernel refuses, memory
/// comes from the node of the running CPU, which is nearly the same.
void prefer_memory(const Indexes& numa);

/// Whether something, such as srun's --mem-bind or numactl, has given this thread a memory policy.
bool has_memory_policy();

}  // namespace yoke::topology
