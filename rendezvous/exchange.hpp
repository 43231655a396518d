#pragma once

// The tasks of a job step, and later its ranks, meet through the first of these that they have:
// PMIx, Slurm's PMI-2 unless the program needs that, and TCP.

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "rendezvous/gate_address.hpp"

namespace yoke::rendezvous {

/// Provides an all-gather among the tasks or the ranks of a job step.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Returns each member's contribution. Throws std::runtime_error if a member does not answer,
  /// and Absent if it is known which.
  virtual Words all_gather(const std::string& mine) = 0;

  /// Returns once a program that replaces this task can connect in its place. All tasks must call
  /// it.
  virtual void hand_over() {}

  /// Ends the job step on every node, if the protocol supports that.
  virtual void abort(int /*status*/) {}
};

struct Absent : std::runtime_error {
  Absent(const std::string& why, std::vector<int> absent, bool chosen)
      : std::runtime_error(why), members(std::move(absent)), speaks(chosen) {}

  std::vector<int> members;
  bool speaks;  ///< Of the members that have come, this one should name the others.
};

inline constexpr std::chrono::seconds exchange_limit(300);

/// Connects a task to Slurm's PMIx server. The client runs in a child process (the relay), because
/// one process cannot be both a PMIx client and a PMIx server.
std::unique_ptr<Exchange> pmix_exchange(int node, int tasks);

/// Connects a rank to the PMIx server that started it. Throws std::invalid_argument if PMIx knows
/// it by another rank or size.
std::unique_ptr<Exchange> pmix_rank_exchange(int rank, int size, std::chrono::seconds limit);

/// Speaks the PMI-1 wire protocol on `fd`, which --mpi=pmi2 provides. It leaves `fd` of no use to
/// the program.
std::unique_ptr<Exchange> pmi_exchange(int task, int tasks, int fd);

struct TcpMember {
  GateAddress gate;
  bool is_hub = false;  ///< Exactly one member is the hub, and it runs on the gate's host.
  int number = 0, size = 1;
  std::chrono::seconds limit = exchange_limit;
};

std::unique_ptr<Exchange> tcp_exchange(const TcpMember& self);

}  // namespace yoke::rendezvous
