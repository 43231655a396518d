#pragma once

#include "base/process.hpp"

namespace yoke::slurm {

/// Returns the variables that describe an enclosing or earlier job step or rank. They would mislead
/// a new job step.
Words stale_variables(const Environment& environment);

Environment without(Environment environment, const Words& names);

}  // namespace yoke::slurm
