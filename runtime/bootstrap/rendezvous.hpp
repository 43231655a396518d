#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "runtime/stopped.hpp"
#include "yoke/world.hpp"

namespace yoke::rendezvous {
class Exchange;
}

namespace yoke::bootstrap {

/// What a rank tells the others at the rendezvous.
struct RankInfo {
  Member member;
  std::string machine;   ///< It is the same for ranks that run on one kernel.
  std::string nccl_gpu;  ///< It is the same where NCCL would see one GPU, and empty on a MIG slice.
  std::string nccl_id;   ///< Only rank 0 has one.
  std::string data_address, heartbeat_address;
  std::string ucx_error;
  std::string error;  ///< If it is not empty, the job step ends with `status`.
  int status = 0;
};

/// Returns what this rank's variables and the kernel say about it.
RankInfo describe_self(const Environment& environment);

/// Returns a name like "rank 1 on n1 (GPU 0000:06:00.0)".
std::string name_of(int rank, const Member& member);

/// The ranks' first contact. It holds a connection, so it should not outlive start-up.
class Rendezvous {
 public:
  /// Collective: all-gathers the ranks' RankInfo. Throws if they cannot form one world.
  Rendezvous(const RankInfo& mine, const Environment& environment, std::chrono::seconds timeout);
  ~Rendezvous();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] const std::vector<RankInfo>& ranks() const { return ranks_; }

  /// Collective: returns once every rank has called it. It needs neither UCX nor NCCL.
  void barrier();

 private:
  int rank_ = 0;
  std::vector<RankInfo> ranks_;
  std::unique_ptr<rendezvous::Exchange> exchange_;  ///< It is null in a world of one.
};

}  // namespace yoke::bootstrap
