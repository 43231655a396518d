#pragma once

#include <optional>

#include "runtime/bootstrap/rendezvous.hpp"
#include "runtime/comm/gpu_backend.hpp"

namespace yoke::bootstrap {

/// The GPU on which a rank computes. Both members are empty for a rank on the CPU.
struct RankGpu {
  comm::GpuBackend* backend = nullptr;
  std::optional<int> ordinal{};
};

/// Makes the rank's GPU the current device, and adds to `self` what NCCL needs. Throws if CUDA is
/// wanted and cannot be used. `for_cpus` tells the user how to compute on the CPU instead.
RankGpu open_gpu(Device wanted, const Environment& environment, const char* for_cpus,
                 RankInfo& self);

/// Returns whether each rank has a whole GPU to itself, as NCCL demands.
bool nccl_can_serve(const std::vector<RankInfo>& ranks);

}  // namespace yoke::bootstrap
