#pragma once

// These decide on which nodes a job step starts again, for --yoke-min-nodes.

#include <optional>
#include <string>
#include <string_view>

#include "launcher/yrun/command.hpp"

namespace yoke::launcher {

/// Returns the first node that these lines of standard error call dead, frozen or cut off.
std::optional<std::string> lost_node_in(const std::string& lines);

class NodePool {
 public:
  /// Throws std::invalid_argument if the job step could not go on without a node.
  NodePool(const Invocation& invocation, const Environment& environment);

  /// Takes the node out. Returns false if it is not one of the job's that are still in use.
  bool lose(const std::string& node);

  /// Returns the number of nodes that the next job step gets. A spare takes a lost one's place.
  [[nodiscard]] int nodes_for_step() const;
  /// Returns the command for so many nodes, each with as many tasks and GPUs as before.
  [[nodiscard]] Invocation next_invocation() const;

 private:
  Invocation first_;
  Words usable_, excluded_;
  int wanted_ = 0;
  int tasks_ = 0;                      ///< Each node has so many, if they are counted in all.
  std::vector<slurm::GpuCount> gpus_;  ///< The same holds for these.
};

}  // namespace yoke::launcher
