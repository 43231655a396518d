#pragma once

// Users start their programs through shells, environment managers and containers. These functions
// look through such wrappers, for what would multiply the ranks or hide their variables.

#include <string>
#include <vector>

#include "base/process.hpp"

namespace yoke::slurm {

struct Launcher {
  std::string name;  ///< It is empty if there is no launcher.
  /// This says that the launcher is meant to run once on each node, as torchrun is. Others, such as
  /// mpirun, reach the nodes by themselves.
  bool per_node = false;
  bool outermost = false;  ///< No wrapper stands before it.
  Words arguments{};
};

/// Holds what a command line or a shell script would run.
struct Wrapped {
  Launcher launcher;
  /// This names a wrapper that drops the rank's variables for good, such as "env -i".
  std::string cleaner;
  bool clean_apptainer = false;  ///< Apptainer passes on only the variables that are marked for it.
};

/// Returns the Python script of a command with its arguments, or nothing if it names none.
Words python_script_in(const Words& command);

Wrapped look_through(const Words& program);

/// Looks into the shell script that a command line runs. The result is empty if it runs none.
Wrapped look_into_script(const Words& program, const Environment& environment);

/// Returns a command that gives `options` to its `accelerate launch`, before the user's own. A
/// shell expands the variables in them when the command runs.
Words with_accelerate_options(Words program, const std::string& options);

}  // namespace yoke::slurm
