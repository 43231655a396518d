#pragma once

// An asynchronous parameter server. Every rank is a worker, and also serves one shard of the
// weights from a thread, so a server's traffic does not grow with the number of ranks.
//
// A worker steps its own optimizer, and pushes the change in its weights. A server adds that to its
// shard, divided by the staleness plus one (Zhang et al. 2016), or by the number of workers if that
// is more. The staleness is the number of updates that the shard has had since the worker's
// weights.
//
// Work comes in rounds of numbered batches, which rank 0 deals to whoever asks:
//
//     batches = begin_round(...)
//     while there are batches:  compute an update;  batches += push(...)
//     end_round();  a barrier;  read();  a barrier

#include <cstdint>
#include <memory>
#include <span>

#include "runtime/comm/progress.hpp"
#include "yoke/scaling.hpp"
#include "yoke/world.hpp"

namespace yoke::comm {

class ParameterServer {
 public:
  struct Setup {
    /// These are the worker's, on the host, and must outlive the server. Each divides evenly into
    /// the ranks' shards. The server starts from these weights.
    std::span<float> weights, update;
    std::int64_t max_lead = 1;  ///< This is the limit of a StalenessBound.
  };

  struct Answer {
    Range batches;               ///< These are this worker's. It has none once all are dealt.
    std::int64_t staleness = 0;  ///< That of the pushed update, at rank 0's shard.
  };

  virtual ~ParameterServer() = default;

  /// Fetches the weights, and up to `wanted` of the round's `batches`. All ranks give the same
  /// number of those, which is a multiple of the number of ranks.
  virtual Range begin_round(std::int64_t batches, std::int64_t wanted) = 0;
  /// Sends the update, and fetches new weights and one more batch. With `hurry`, the round ends
  /// at the next multiple of the number of ranks.
  virtual Answer push(bool hurry) = 0;
  /// Says that no worker need wait for this one.
  virtual void end_round() = 0;
  /// Fetches the weights between two rounds.
  virtual void read() = 0;
};

/// Collective. It stops the job if UCX cannot start.
std::unique_ptr<ParameterServer> open_parameter_server(World& world, ProgressCounters& counters,
                                                       ParameterServer::Setup setup);

}  // namespace yoke::comm
