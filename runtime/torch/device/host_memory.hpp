#pragma once

#include <malloc.h>

#include <climits>

namespace yoke {

/// Otherwise glibc hands each large tensor back to the kernel, and every step pays for its pages
/// again.
inline void keep_freed_host_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

}  // namespace yoke
