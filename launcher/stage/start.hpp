#pragma once

// The ways in which yoke-stage starts ranks. Each returns the exit status, unless this process becomes the rank.

#include "launcher/stage/assign.hpp"

namespace yoke::launcher {

struct Stage {
  slurm::StageSettings settings;
  Words program;
  Environment environment;
  bool handed_over = false;  ///< by a program on libyoke
};

/// Gives each rank its whole environment, without the wire-up that was meant for the task.
void complete(std::vector<Rank>& ranks, const Stage& stage, bool keep_pmix);

/// Runs a node's ranks as children; under a PMIx server if `serve`.
int fan_out(const slurm::Layout& layout, int node, const Survey& survey, const Stage& stage, bool serve,
            Exchange* relay);

int run_locally(Stage stage);
int run_in_step(const Stage& stage);

/// Starts nothing: prints the assignment of the task that the plugin is about to start.
int answer_plugin(const Stage& stage);

/// Prints an error, and returns the exit status for it.
int report(const std::exception& error);

}  // namespace yoke::launcher
