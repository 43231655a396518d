#pragma once

#include <string>

#include "topology/indexes.hpp"
#include "topology/process.hpp"

namespace yoke::slurm {

/// What turns a process into a rank. An empty part is left as it is.
struct Assignment {
  topology::Indexes cpus;
  topology::Indexes numa;
  Environment variables;
};

/// The form in which yoke-stage answers the plugin.
std::string to_text(const Assignment& assignment);
Assignment parse_assignment(const std::string& text);

/// Binds the calling thread. If the kernel refuses, it stays where it is, with a warning.
void bind(const Assignment& assignment);

}  // namespace yoke::slurm
