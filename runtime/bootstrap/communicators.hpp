#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "runtime/bootstrap/start_up.hpp"
#include "runtime/comm/progress.hpp"

namespace yoke::bootstrap {

/// Chooses and owns a rank's communicators:
///
///     the ranks have             device memory          host memory
///     CPUs                       UCX                    UCX
///     a GPU each                 NCCL                   UCX, or NCCL if UCX cannot connect
///     shared GPUs or MIG slices  UCX, through the host  UCX
class Communicators {
 public:
  /// Takes the rank's data transport. `started` and `counters` must outlive this.
  Communicators(StartedRank& started, comm::ProgressCounters& counters);

  /// Collective. Returns false if NCCL must stand in for UCX. NCCL's watchdog calls `fail`.
  bool connect(const std::function<void(const std::string&)>& fail);
  /// Waits for the GPU's collectives, and destroys the communicators that use it.
  void close_gpu();

  Communicator& host() { return host_over_nccl_ ? *host_over_nccl_ : *ucx_; }
  Communicator& device() { return device_ ? *device_ : *ucx_; }

 private:
  bool ucx_connects();

  const StartedRank& started_;
  comm::ProgressCounters& counters_;
  std::stop_source give_up_ucx_;
  std::shared_ptr<Communicator> ucx_;  ///< The thread that tries it out may outlive this.
  std::unique_ptr<Communicator> device_, host_over_nccl_;
};

}  // namespace yoke::bootstrap
