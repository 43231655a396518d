#pragma once

#include "topology/process.hpp"

namespace yoke::slurm {

/// The variables that describe an enclosing or earlier step or rank, and would mislead a new step.
Words stale_variables(const Environment& environment);

Environment without(Environment environment, const Words& names);

}  // namespace yoke::slurm
