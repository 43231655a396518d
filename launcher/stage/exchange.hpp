#pragma once

#include <memory>
#include <string>
#include <vector>

#include "slurm/step.hpp"

namespace yoke::launcher {

/// An all-gather among a step's tasks, through whatever Slurm started them with.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Returns what each task gave. Throws std::runtime_error if one does not answer.
  virtual Words all_gather(const std::string& mine) = 0;

  /// Collective: returns once a program that replaces this task can connect in its place.
  virtual void hand_over() {}

  /// Ends the step on every node, if that can be done.
  virtual void abort(int /*status*/) {}
};

inline constexpr std::chrono::seconds exchange_limit(300);

/// The PMIx client lives in a child, because a process cannot be both a PMIx client and a PMIx server.
std::unique_ptr<Exchange> pmix_exchange(const slurm::Task& task);

/// Speaks the PMI-1 wire protocol on `fd`, which --mpi=pmi2 provides.
std::unique_ptr<Exchange> pmi_exchange(const slurm::Task& task, int fd);

}  // namespace yoke::launcher
