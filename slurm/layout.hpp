#pragma once

#include <span>
#include <string>
#include <vector>

#include "slurm/gpus.hpp"
#include "slurm/stage_settings.hpp"

namespace yoke::slurm {

/// Each task sends this to the others at start-up.
struct TaskReport {
  int id = 0;
  int node = 0;
  std::string node_name;
  Grant grant;
};

/// Ties a global rank to one of its node's slots.
struct RankSlot {
  int rank = 0;
  int slot = 0;  ///< This indexes NodeLayout::slots.
};

struct NodeLayout {
  std::string name;
  std::vector<Gpu> gpus;
  /// There is one slot for each rank, in GPU order. It holds the index into `gpus` of the rank's
  /// first GPU, or -1 for no GPU.
  std::vector<int> slots;
  int gpus_per_slot = 1;
  int workers = 0;  ///< If one rank owns the node, its launcher should start so many processes.
  std::vector<RankSlot> ranks;  ///< The local rank is the index.
  std::vector<int> tasks;       ///< In a fan-out, the first of these tasks starts the ranks.
  /// If this is set, each rank sees only its task's GPUs instead of all of `gpus`.
  bool own_gpus = false;
  bool isolated = false;  ///< A device cgroup hides each task's GPU from the other tasks.

  [[nodiscard]] std::span<const Gpu> gpus_in(int slot) const {
    if (slots[slot] < 0) return {};
    return std::span(gpus).subspan(slots[slot], gpus_per_slot);
  }
};

struct Layout {
  std::vector<NodeLayout> nodes;
  int size = 0;
  bool assumed = false;  ///< The tasks could not communicate, so only this task's rank is known.
  bool fan_out = false;  ///< One task starts all of a node's ranks. Otherwise each task is a rank.
};

/// Turns the tasks of a job step, ordered by id, into ranks. There are `ranks_per_gpu` ranks on
/// each GPU, or one for each task if there are no GPUs. If that is impossible, it throws
/// std::invalid_argument with the option to change.
Layout lay_out(const std::vector<TaskReport>& tasks, const StageSettings& settings,
               bool force_fan_out = false);

/// Lays out the ranks on this machine alone, outside a job step.
Layout lay_out_locally(std::vector<Gpu> gpus, const StageSettings& settings);

/// Explains that the GPUs, on a node if one is named, do not divide into ranks of `each`.
std::string indivisible(int gpus, int each, const std::string& node);

/// Returns whether Slurm's implied binding hides one of the job step's GPUs from all tasks on a
/// node.
bool has_unseen_gpus(const std::vector<TaskReport>& tasks, const StageSettings& settings);

}  // namespace yoke::slurm
