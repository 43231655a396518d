#pragma once

#include <string>

#include "base/process.hpp"
#include "topology/indexes.hpp"

namespace yoke::slurm {

/// Holds the binding and variables that turn a process into a rank. An empty member changes
/// nothing.
struct Assignment {
  topology::Indexes cpus;
  topology::Indexes numa;
  Environment variables;
};

/// yoke-stage sends an assignment to the plugin in this text form.
std::string to_text(const Assignment& assignment);
Assignment parse_assignment(const std::string& text);

/// Binds the calling thread. If the kernel refuses, it prints a warning and leaves the thread
/// unbound.
void bind(const Assignment& assignment);

}  // namespace yoke::slurm
