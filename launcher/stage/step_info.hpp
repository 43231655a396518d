#pragma once

#include <memory>
#include <optional>

#include "launcher/stage/machine.hpp"
#include "rendezvous/exchange.hpp"
#include "slurm/layout.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/step.hpp"

namespace yoke::launcher {

/// Holds what a task has learned about its node and the other tasks of its job step.
struct StepInfo {
  Machine machine;
  slurm::Grant grant;  ///< These are this task's GPUs.
  std::vector<slurm::TaskReport> tasks;
  slurm::Rendezvous rendezvous;
  std::string watch_key;  ///< If it is empty, the tasks use the key in their environment.
};

/// All-gathers the tasks' reports, so every task must call it. If one task cannot describe itself,
/// all tasks throw its error as std::invalid_argument.
StepInfo gather_step_info(const slurm::Task& task, rendezvous::Exchange& exchange,
                          const slurm::StageSettings& settings, const Environment& environment);

/// Serves tasks that cannot communicate. It assumes that the other tasks of this node see all of
/// the job step's GPUs here. The result holds only this node's reports, numbered by local id.
StepInfo infer_step_info(const slurm::Task& task, const slurm::StageSettings& settings,
                         const Environment& environment);

/// Returns the address at which the tasks reach the job step's first node.
std::string first_node_address(const slurm::Task& task, const Environment& environment);

/// Returns a rendezvous on this machine. Unless the user set MASTER_PORT, its port and the next
/// `more` ports are free.
slurm::Rendezvous rendezvous_here(int more, const slurm::StageSettings& settings,
                                  const Environment& environment);

}  // namespace yoke::launcher
