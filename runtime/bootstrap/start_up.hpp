#pragma once

#include <memory>
#include <vector>

#include "runtime/bootstrap/rank_gpu.hpp"
#include "runtime/comm/ucx_transport.hpp"

namespace yoke::bootstrap {

/// What a rank has once it has met the others, and before any communicator connects.
struct StartedRank {
  int rank = 0;
  std::vector<RankInfo> ranks;
  RankGpu gpu;
  /// These know their peers. Each is null unless every rank has one, and in a world of one.
  std::unique_ptr<comm::UcxTransport> data, heartbeats;
};

/// Collective: opens the GPU and UCX, and meets the other ranks. If any rank cannot take part, the
/// first such one prints why, and all throw Stopped. `for_cpus` is as for open_gpu().
StartedRank start_rank(const WorldOptions& options, const Environment& environment,
                       const char* for_cpus);

}  // namespace yoke::bootstrap
