#pragma once

#include <string>
#include <vector>

#include "slurm/gpus.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

/// What one task tells the others.
struct TaskReport {
  int id = 0;
  int node = 0;
  std::string node_name;
  Grant grant;
};

/// The place of one rank.
struct Seat {
  int rank = 0;
  int slot = 0;  ///< which of the node's slots
};

struct NodeLayout {
  std::string name;
  std::vector<Gpu> gpus;
  std::vector<int> slots;   ///< for each rank to be planned, in GPU order: the index of its GPU, or -1
  std::vector<Seat> seats;  ///< by local rank
  std::vector<int> tasks;   ///< in a fan-out, the first starts the ranks
  bool own_gpus = false;    ///< each rank keeps the GPUs that its task sees, instead of seeing all of `gpus`
  bool isolated = false;

  /// Null for a rank with none.
  [[nodiscard]] const Gpu* gpu_in(int slot) const { return slots[slot] < 0 ? nullptr : &gpus[slots[slot]]; }
};

struct Layout {
  std::vector<NodeLayout> nodes;
  int size = 0;
  bool assumed = false;  ///< only this task's own seat is known
  bool fan_out = false;  ///< if not, every task is a rank
};

/// Turns a step's tasks, in order of their ids, into ranks: `ranks_per_gpu` on each GPU, or one for each task if there
/// are no GPUs. Throws std::invalid_argument, naming the option to change, if that cannot be done.
Layout lay_out(const std::vector<TaskReport>& tasks, const StageSettings& settings, bool force_fan_out = false);

/// The ranks of a machine with no step.
Layout lay_out_locally(std::vector<Gpu> gpus, const StageSettings& settings);

/// Whether Slurm's implied binding hides one of the step's GPUs from every task on its node.
bool has_unseen_gpus(const std::vector<TaskReport>& tasks, const StageSettings& settings);

}  // namespace yoke::slurm
