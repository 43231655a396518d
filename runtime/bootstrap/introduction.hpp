#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/process.hpp"
#include "yoke/world.hpp"

namespace yoke::bootstrap {

/// What a rank tells the others through PMIx.
struct Introduction {
  Member member;
  std::string machine;   ///< the same for ranks that run on one kernel
  std::string nccl_gpu;  ///< the same for ranks that NCCL would take to share a GPU; empty on a MIG slice
  std::string nccl_id;   ///< from rank 0
  std::string data_address, heartbeat_address;
  std::string ucx_error;
  std::string error;  ///< that ends the job
  int status = 0;
};

/// The job is to end. If that is for an error, it has been printed, by this rank or another.
struct Stopped {
  int status = 1;
};

/// What this rank's variables and the kernel say about it.
Introduction describe_self(const Environment& environment);

struct Meeting {
  int rank = 0;
  std::vector<Introduction> ranks;
};

/// Introduces the ranks to each other. Throws if they cannot form one world.
Meeting meet(const Introduction& mine, const Environment& environment, std::chrono::seconds timeout);

/// "rank 1 on n1 (GPU 0000:06:00.0)".
std::string name_of(int rank, const Member& member);

}  // namespace yoke::bootstrap
