#pragma once

// These are the ways in which yoke-stage starts ranks. Each returns the exit status, unless this
// process execs the program.

#include "launcher/stage/assign.hpp"

namespace yoke::launcher {

struct Stage {
  slurm::StageSettings settings;
  Words program;
  Environment environment;
  bool from_libyoke = false;  ///< A program that links libyoke has exec'd the stage.
};

/// Returns whether the task's PMI is meant for the program, so that the tasks must meet over TCP.
bool leaves_pmi_to_program(const Stage& stage);

/// Adds the stage's environment to each rank's variables, less the stage's own settings. PMIx and
/// PMI know only tasks, so their variables are left out unless the task itself becomes the rank.
void inherit_environment(std::vector<Rank>& ranks, const Stage& stage, bool task_is_rank);

/// Says which servers the ranks of a fan-out get. Only one of them may use a relay.
struct Servers {
  bool pmix = false, pmi = false;
};

/// Runs a node's ranks as child processes.
int fan_out(const slurm::Layout& layout, int node, const StepInfo& step_info, const Stage& stage,
            Servers servers, rendezvous::Exchange* relay);

int run_locally(Stage stage);
int run_in_step(const Stage& stage);

/// Prints the assignment of the task that the plugin is about to start. It starts nothing itself.
int plan_for_plugin(const Stage& stage);

/// Prints an error, and returns the exit status for it.
int report_error(const std::exception& error);

}  // namespace yoke::launcher
