#pragma once

#include <functional>
#include <memory>
#include <stop_token>

#include "runtime/bootstrap/start_up.hpp"
#include "runtime/comm/group.hpp"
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
  /// Collective: does what bootstrap::split_world() says.
  comm::Group& split(World& world, const std::vector<int>& ranks);
  /// Waits for the GPU's collectives, and destroys the communicators that use it.
  void close_gpu();

  comm::Group& host() { return host_over_nccl_ ? *host_over_nccl_ : *ucx_; }
  comm::Group& device() { return device_ ? *device_ : *ucx_; }

 private:
  bool ucx_connects();

  const StartedRank& started_;
  comm::ProgressCounters& counters_;
  std::stop_source give_up_ucx_;
  std::shared_ptr<comm::Group> ucx_;  ///< The thread that tries it out may outlive this.
  std::unique_ptr<comm::Group> device_, host_over_nccl_;
  std::function<void(const std::string&)> fail_;
  std::vector<std::unique_ptr<comm::Group>> subgroups_;  ///< Each may use the one before it.
};

}  // namespace yoke::bootstrap
