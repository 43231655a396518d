#pragma once

#include <memory>
#include <optional>

#include "launcher/stage/exchange.hpp"
#include "launcher/stage/machine.hpp"
#include "slurm/layout.hpp"
#include "slurm/rank_variables.hpp"

namespace yoke::launcher {

/// What the tasks of a step know together.
struct Survey {
  Machine machine;
  slurm::Grant grant;  ///< this task's
  std::vector<slurm::TaskReport> tasks;
  slurm::Rendezvous rendezvous;
};

/// Every task calls this. If one of them cannot describe itself, all throw its error as std::invalid_argument.
Survey survey_step(const slurm::Task& task, Exchange& exchange, const slurm::StageSettings& settings,
                   const Environment& environment);

/// For tasks that cannot talk: takes the other tasks of this node to see all of the step's GPUs here. It holds the
/// reports of this node alone, numbered by local id.
Survey survey_alone(const slurm::Task& task, const slurm::StageSettings& settings, const Environment& environment);

/// A rendezvous on this machine, at a port that is free together with the `more` after it.
slurm::Rendezvous rendezvous_here(int more, const slurm::StageSettings& settings, const Environment& environment);

}  // namespace yoke::launcher
