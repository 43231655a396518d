#include "topology/bind.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <system_error>

namespace yoke::topology {
namespace {

/// Holds a set as the kernel's bit mask. cpu_set_t would stop at 1,024 CPUs.
using Mask = std::vector<unsigned long>;
constexpr int word_bits = sizeof(unsigned long) * CHAR_BIT;

Mask mask_of(const Indexes& indexes) {
  Mask mask(indexes.empty() ? 1 : indexes.back() / word_bits + 1);
  for (const int i : indexes) mask[i / word_bits] |= 1UL << i % word_bits;
  return mask;
}

}  // namespace

Indexes current_cpus() {
  Mask mask((max_index + 1) / word_bits);
  const long bytes = syscall(SYS_sched_getaffinity, 0, mask.size() * sizeof(mask[0]), mask.data());
  if (bytes < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot read the CPU mask");
  }
  Indexes cpus;
  for (int cpu = 0; cpu < bytes * CHAR_BIT; ++cpu) {
    if ((mask[cpu / word_bits] >> cpu % word_bits & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

void bind_cpus(const Indexes& cpus) {
  const Mask mask = mask_of(cpus);
  if (syscall(SYS_sched_setaffinity, 0, mask.size() * sizeof(mask[0]), mask.data()) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot bind to CPUs " + format_indexes(cpus));
  }
}

void prefer_memory(const Indexes& numa) {
  if (numa.empty()) return;
  constexpr int preferred_many = 5;  // This is MPOL_PREFERRED_MANY, which Linux 5.15 added.
  const Mask mask = mask_of(numa);
  const int mode = numa.size() == 1 ? MPOL_PREFERRED : preferred_many;
  syscall(SYS_set_mempolicy, mode, mask.data(), mask.size() * word_bits + 1);
}

bool has_memory_policy() {
  int mode = MPOL_DEFAULT;
  syscall(SYS_get_mempolicy, &mode, nullptr, 0, nullptr, 0);
  return mode != MPOL_DEFAULT;
}

}  // namespace yoke::topology
