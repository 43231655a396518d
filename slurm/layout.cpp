#include "slurm/layout.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

using Tasks = std::vector<const TaskReport*>;

std::vector<Tasks> by_node(const std::vector<TaskReport>& tasks) {
  std::vector<Tasks> nodes;
  for (const auto& task : tasks) {
    nodes.resize(std::max<std::size_t>(nodes.size(), task.node + 1));
    nodes[task.node].push_back(&task);
  }
  return nodes;
}

bool includes(const std::vector<Gpu>& gpus, const Gpu& gpu) {
  return std::any_of(gpus.begin(), gpus.end(),
                     [&](const Gpu& other) { return other.id == gpu.id; });
}

/// Returns the GPUs that any task sees. They are in the first task's order if that task sees them
/// all, and otherwise in PCI order.
std::vector<Gpu> gpus_seen(const Tasks& tasks) {
  std::vector<Gpu> gpus;
  for (const auto* task : tasks) {
    for (const auto& gpu : task->grant.gpus) {
      if (!includes(gpus, gpu)) gpus.push_back(gpu);
    }
  }
  if (gpus.size() != tasks.front()->grant.gpus.size()) {
    std::sort(gpus.begin(), gpus.end(),
              [](auto& a, auto& b) { return std::tie(a.pci, a.id) < std::tie(b.pci, b.id); });
  }
  return gpus;
}

std::vector<int> slots_for(std::size_t ranks, std::size_t gpus) {
  std::vector<int> slots(ranks, -1);
  for (std::size_t i = 0; i < ranks && gpus > 0; ++i) slots[i] = static_cast<int>(i * gpus / ranks);
  return slots;
}

/// Merges the slots of a node into those of ranks that own several GPUs.
void give_several_gpus(NodeLayout& node, const StageSettings& settings) {
  const int gpus = static_cast<int>(node.gpus.size());
  if (settings.gpus_per_rank == 1) return;
  if (!settings.launcher && gpus > 1 && std::ranges::any_of(node.gpus, &Gpu::is_slice)) {
    throw std::invalid_argument(
        "a process can use only one MIG slice; leave out --yoke-gpus-per-rank");
  }
  if (settings.owns_node()) {
    node.workers = static_cast<int>(node.slots.size());
    node.gpus_per_slot = std::max(gpus, 1);
    node.slots.resize(1);
    return;
  }
  if (settings.ranks_per_gpu > 1) {
    throw std::invalid_argument(
        "ranks cannot both share a GPU and own several; leave out --yoke-gpus-per-rank, or else "
        "--yoke-ranks-per-gpu and --ntasks-per-gpu");
  }
  if (gpus == 0 || gpus % settings.gpus_per_rank != 0) {
    throw std::invalid_argument(indivisible(gpus, settings.gpus_per_rank, node.name));
  }
  // The GPUs below one PCIe switch or socket have neighbouring addresses.
  std::ranges::stable_sort(node.gpus, {}, &Gpu::pci);
  node.gpus_per_slot = settings.gpus_per_rank;
  node.slots = slots_for(gpus / settings.gpus_per_rank, gpus);
}

NodeLayout lay_out_node(const Tasks& tasks, bool step_has_gpus, const StageSettings& settings) {
  NodeLayout node;
  node.name = tasks.front()->node_name;
  node.gpus = gpus_seen(tasks);

  std::set<std::string> names;
  for (const auto& gpu : node.gpus) names.insert(gpu.name);
  node.isolated = names.size() < node.gpus.size();  // Each task calls its own GPU "0".
  for (const auto* task : tasks) {
    node.tasks.push_back(task->id);
    node.isolated |= task->grant.isolated;
    const bool sees_fewer = task->grant.gpus.size() < node.gpus.size();
    node.own_gpus |= sees_fewer && (settings.keep_gpus || !task->grant.narrowed);
  }
  node.own_gpus |= node.isolated;
  if (step_has_gpus && node.gpus.empty()) {
    throw std::invalid_argument(fmt::format(
        "the job step has no GPU on {}; leave that node out, or ask for GPUs with --gres=gpu:N",
        tasks.front()->node_name));
  }
  std::size_t ranks = node.gpus.size() * settings.ranks_per_gpu;
  if (!step_has_gpus || tasks.front()->grant.shared) ranks = std::max(ranks, tasks.size());
  node.slots = slots_for(ranks, node.gpus.size());
  give_several_gpus(node, settings);
  return node;
}

/// Gives a task a slot whose GPU it sees, and moves other tasks if necessary. This is bipartite
/// matching by augmenting paths.
// NOLINTNEXTLINE(misc-no-recursion): The depth is at most the number of ranks on the node.
bool find_slot(std::size_t task, const Tasks& tasks, const NodeLayout& node,
               std::vector<int>& holder, std::vector<bool>& tried) {
  for (const bool displace : {false, true}) {
    for (std::size_t step = 0; step < holder.size(); ++step) {
      const auto slot = (task + step) % holder.size();
      if (tried[slot] || (holder[slot] >= 0) != displace) continue;
      const auto is_seen = [&](const Gpu& gpu) { return includes(tasks[task]->grant.gpus, gpu); };
      if (!std::ranges::all_of(node.gpus_in(static_cast<int>(slot)), is_seen)) continue;
      tried[slot] = true;
      if (displace && !find_slot(holder[slot], tasks, node, holder, tried)) continue;
      holder[slot] = static_cast<int>(task);
      return true;
    }
  }
  return false;
}

void match_tasks_to_slots(const Tasks& tasks, NodeLayout& node) {
  for (const auto* task : tasks) {
    node.ranks.push_back({task->id, static_cast<int>(node.ranks.size())});
  }
  if (!node.own_gpus) return;
  std::vector<int> holder(tasks.size(), -1);
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    std::vector<bool> tried(tasks.size());
    if (!find_slot(task, tasks, node, holder, tried)) {
      throw std::invalid_argument(
          fmt::format("task {} on {} sees no GPU that another task does not need; leave out "
                      "--gpu-bind, and do not set CUDA_VISIBLE_DEVICES for each task",
                      tasks[task]->id, tasks[task]->node_name));
    }
  }
  for (std::size_t slot = 0; slot < holder.size(); ++slot) {
    node.ranks[holder[slot]].slot = static_cast<int>(slot);
  }
}

void number_ranks_in_order(Layout& layout) {
  layout.fan_out = true;
  int rank = 0;
  for (auto& node : layout.nodes) {
    for (std::size_t slot = 0; slot < node.slots.size(); ++slot) {
      node.ranks.push_back({rank++, static_cast<int>(slot)});
    }
  }
}

[[noreturn]] void refuse_too_many_tasks(const std::vector<Tasks>& tasks, const Layout& layout,
                                        std::size_t task_count) {
  std::size_t node = 0;
  while (tasks[node].size() <= layout.nodes[node].slots.size()) ++node;
  topology::Indexes ids;
  for (const auto* task : tasks[node]) ids.push_back(task->id);
  const auto gpus = layout.nodes[node].gpus.size();
  if (const int each = layout.nodes[node].gpus_per_slot; each > 1) {
    throw std::invalid_argument(fmt::format(
        "the job step has {} tasks, and GPUs for only {} with {} each. Leave out -n (--ntasks), or "
        "ask for more GPUs",
        task_count, counted(layout.size, "rank"), each));
  }
  throw std::invalid_argument(fmt::format(
      "the job step has {} tasks and GPUs for {}: ranks {} on {} would share {}. Leave out -n "
      "(--ntasks) to get a rank on each GPU, ask for more GPUs, or share them on purpose with yrun "
      "--yoke-ranks-per-gpu={}",
      task_count, layout.size, topology::format_indexes(ids), tasks[node].front()->node_name,
      counted(gpus, "GPU"), (ids.size() + gpus - 1) / gpus));
}

void require_equal_nodes(const Layout& layout) {
  const auto& first = layout.nodes.front();
  for (const auto& node : layout.nodes) {
    if (node.workers == first.workers) continue;
    throw std::invalid_argument(fmt::format(
        "accelerate launch needs equally many GPUs on all nodes, but {} has {} and {} has {}. Ask "
        "with --gres=gpu:N, or leave the launcher out",
        first.name, first.workers, node.name, node.workers));
  }
}

}  // namespace

std::string indivisible(int gpus, int each, const std::string& node) {
  return fmt::format(
      "{}{} cannot be divided into ranks of {}; ask for a multiple of "
      "--yoke-gpus-per-rank on each node",
      counted(gpus, "GPU"), node.empty() ? "" : " on " + node, each);
}

Layout lay_out(const std::vector<TaskReport>& tasks, const StageSettings& settings,
               bool force_fan_out) {
  const auto nodes = by_node(tasks);
  const bool has_gpus =
      std::any_of(tasks.begin(), tasks.end(), [](auto& task) { return !task.grant.gpus.empty(); });
  Layout layout;
  bool task_per_rank = true;
  for (const auto& here : nodes) {
    const auto& node = layout.nodes.emplace_back(lay_out_node(here, has_gpus, settings));
    layout.size += static_cast<int>(node.slots.size());
    task_per_rank &= node.slots.size() == here.size();
  }
  if (!settings.owns_node() && std::cmp_less(layout.size, tasks.size())) {
    refuse_too_many_tasks(nodes, layout, tasks.size());
  }
  if (settings.equal_nodes) require_equal_nodes(layout);

  for (std::size_t i = 0; i < nodes.size(); ++i) {
    auto& node = layout.nodes[i];
    if (task_per_rank && !force_fan_out) {
      match_tasks_to_slots(nodes[i], node);
    } else if (node.isolated) {
      throw std::invalid_argument(fmt::format(
          "one task must start all the ranks on {}, but a device cgroup confines it to some of the "
          "GPUs; leave out --gpu-bind, --gpus-per-task and --ntasks-per-gpu",
          nodes[i].front()->node_name));
    } else {
      node.own_gpus = false;
    }
  }
  if (!task_per_rank || force_fan_out) number_ranks_in_order(layout);
  return layout;
}

Layout lay_out_locally(std::vector<Gpu> gpus, const StageSettings& settings) {
  if (std::cmp_greater(settings.gpus, gpus.size())) {
    const char* verb = settings.gpus == 1 ? "was" : "were";
    throw std::invalid_argument(fmt::format("{} {} asked for, and this machine has {} to use",
                                            counted(settings.gpus, "GPU"), verb, gpus.size()));
  }
  if (settings.gpus > 0) gpus.resize(settings.gpus);
  const std::size_t capacity = gpus.size() * settings.ranks_per_gpu;
  std::size_t ranks = gpus.empty() ? settings.ranks_per_gpu : capacity;
  if (settings.ranks > 0) ranks = settings.ranks;
  if (settings.ranks > 0 && settings.gpus_per_rank > 1) {
    ranks *= settings.gpus_per_rank;
    if (ranks > gpus.size()) {
      throw std::invalid_argument(
          fmt::format("-n {} with {} GPUs each needs more than this machine's {}", settings.ranks,
                      settings.gpus_per_rank, counted(gpus.size(), "GPU")));
    }
  }
  if (!gpus.empty() && ranks > capacity) {
    throw std::invalid_argument(
        fmt::format("-n {} needs more than this machine's {}. Share them with "
                    "--yoke-ranks-per-gpu={}, or set CUDA_VISIBLE_DEVICES='' for ranks with no GPU",
                    ranks, counted(gpus.size(), "GPU"), (ranks + gpus.size() - 1) / gpus.size()));
  }
  gpus.resize(std::min(gpus.size(), ranks));
  NodeLayout node;
  node.slots = slots_for(ranks, gpus.size());
  node.gpus = std::move(gpus);
  give_several_gpus(node, settings);
  Layout layout{{node}, static_cast<int>(node.slots.size())};
  number_ranks_in_order(layout);
  return layout;
}

bool has_unseen_gpus(const std::vector<TaskReport>& tasks, const StageSettings& settings) {
  const auto nodes = by_node(tasks);
  return !settings.keep_gpus && std::any_of(nodes.begin(), nodes.end(), [](const Tasks& here) {
    const auto& grant = here.front()->grant;
    return grant.narrowed && !grant.isolated &&
           std::cmp_less(gpus_seen(here).size(), grant.in_step);
  });
}

}  // namespace yoke::slurm
