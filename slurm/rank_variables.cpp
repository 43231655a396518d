#include "slurm/rank_variables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"
#include "slurm/gpu_variables.hpp"
#include "slurm/per_node.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"

namespace yoke::slurm {
namespace {

using std::to_string;

/// By itself, JAX takes one GPU by SLURM_LOCALID, and a port that all of a job's steps share.
void add_jax_variables(const RankDescription& rank, const Environment& environment,
                       Environment& variables) {
  if (!environment.contains("JAX_COORDINATOR_ADDRESS") &&
      !environment.contains("JAX_COORDINATOR_PORT")) {
    variables["JAX_COORDINATOR_ADDRESS"] =
        fmt::format("{}:{}", rank.rendezvous.master, std::min(rank.rendezvous.port + 1, 65535));
  }
  if (variables.contains("YOKE_DEVICES") && !environment.contains("JAX_LOCAL_DEVICE_IDS")) {
    variables["JAX_LOCAL_DEVICE_IDS"] = variables["YOKE_DEVICES"];
  }
}

/// After a fan-out, programs that read Slurm's variables must see ranks, not tasks.
void add_task_variables(const RankDescription& rank, const Environment& environment,
                        Environment& variables) {
  Words counts;
  for (const auto& node : rank.layout.nodes) counts.push_back(to_string(node.ranks.size()));
  Words neighbours;
  for (const auto& rank_slot : rank.layout.nodes[rank.node].ranks) {
    neighbours.push_back(to_string(rank_slot.rank));
  }
  variables["SLURM_PROCID"] = variables["RANK"];
  variables["SLURM_LOCALID"] = variables["LOCAL_RANK"];
  variables["SLURM_NTASKS"] = variables["SLURM_NPROCS"] = variables["SLURM_STEP_NUM_TASKS"] =
      variables["WORLD_SIZE"];
  variables["SLURM_TASKS_PER_NODE"] = variables["SLURM_STEP_TASKS_PER_NODE"] = join(counts, ",");
  variables["SLURM_GTIDS"] = join(neighbours, ",");
  if (environment.contains("SLURM_NTASKS_PER_NODE")) {
    variables["SLURM_NTASKS_PER_NODE"] = variables["LOCAL_WORLD_SIZE"];
  }
}

std::string roster(const Layout& layout, const Environment& environment) {
  Words places(layout.size);
  for (const auto& node : layout.nodes) {
    const auto host = node.name.empty() ? node_name(environment) : node.name;
    for (const auto& [rank, slot] : node.ranks) {
      places[rank] = host + ' ';
      if (const auto gpus = node.gpus_in(slot); !gpus.empty()) places[rank] += gpus[0].label();
    }
  }
  return join(places, ",");
}

/// Each worker listens on a port of its own, just above MASTER_PORT.
std::string tf_config(const RankDescription& rank, int index) {
  Words workers(rank.layout.size);
  std::map<std::string, int> last_ports;
  for (std::size_t node = 0; node < rank.layout.nodes.size(); ++node) {
    int& port =
        last_ports.emplace(rank.rendezvous.addresses.at(node), rank.rendezvous.port).first->second;
    for (const auto& rank_slot : rank.layout.nodes[node].ranks) {
      workers[rank_slot.rank] =
          fmt::format(R"("{}:{}")", rank.rendezvous.addresses.at(node), ++port);
    }
  }
  return fmt::format(
      R"({{"cluster": {{"worker": [{}]}}, "task": {{"type": "worker", "index": {}}}}})",
      join(workers, ", "), index);
}

}  // namespace

Environment rank_variables(const RankDescription& rank, const StageSettings& settings,
                           const Environment& environment) {
  const auto& ranks = rank.layout.nodes[rank.node].ranks;
  Environment variables{{"RANK", to_string(ranks[rank.local_rank].rank)},
                        {"LOCAL_RANK", to_string(rank.local_rank)},
                        {"WORLD_SIZE", to_string(rank.layout.size)},
                        {"LOCAL_WORLD_SIZE", to_string(ranks.size())},
                        {"GROUP_RANK", to_string(rank.node)},
                        {"GROUP_WORLD_SIZE", to_string(rank.layout.nodes.size())},
                        {"ROLE_RANK", to_string(ranks[rank.local_rank].rank)},
                        {"ROLE_WORLD_SIZE", to_string(rank.layout.size)},
                        {"TORCHELASTIC_RESTART_COUNT", to_string(settings.restart)},
                        {"MASTER_ADDR", rank.rendezvous.master},
                        {"MASTER_PORT", to_string(rank.rendezvous.port)},
                        {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                        {"YOKE_CPUS", topology::format_indexes(rank.placement.cpus)},
                        {"YOKE_SPARE_CPUS", topology::format_indexes(rank.placement.spare_cpus)},
                        {placed_variable, step_name(environment)}};
  // TORCHELASTIC_RUN_ID stays unset, because libraries take it to mean that torchrun's agent runs.
  if (!environment.contains("ROLE_NAME")) variables["ROLE_NAME"] = "default";
  if (value_of(environment, "OMP_NUM_THREADS").empty()) {
    const std::size_t sharers = settings.launcher ? rank.layout.nodes[rank.node].workers : 1;
    variables["OMP_NUM_THREADS"] =
        to_string(std::max<std::size_t>(rank.placement.cores / sharers, 1));
  }
  // A large job gets no roster, because a variable holds only 128 KiB.
  if (!rank.layout.assumed && rank.layout.size <= 1024) {
    variables[roster_variable] = roster(rank.layout, environment);
  }
  if (!rank.rendezvous.gate.empty()) variables[gate_variable] = rank.rendezvous.gate;
  if (settings.terminal) variables["YOKE_TERMINAL"] = "1";
  variables.merge(gpu_variables(rank, settings, environment));
  if (settings.owns_node()) {
    for (const auto& [name, value] : launcher_variables(rank, settings)) {
      if (!environment.contains(name)) variables[name] = value;
    }
  }
  if (settings.launcher) {
    variables.erase(placed_variable);  // Its workers are not yoke's ranks.
  } else {
    add_jax_variables(rank, environment, variables);
  }
  if (settings.tf_config) variables["TF_CONFIG"] = tf_config(rank, ranks[rank.local_rank].rank);
  if (rank.layout.fan_out && environment.contains("SLURM_JOB_ID")) {
    add_task_variables(rank, environment, variables);
  }
  // Lightning refuses several tasks without this variable, which srun sets only if it was asked.
  const auto has_as_many = [&](const NodeLayout& node) {
    return node.ranks.size() == ranks.size();
  };
  if (environment.contains("SLURM_NTASKS") && !environment.contains("SLURM_NTASKS_PER_NODE") &&
      std::ranges::all_of(rank.layout.nodes, has_as_many)) {
    variables["SLURM_NTASKS_PER_NODE"] = variables["LOCAL_WORLD_SIZE"];
  }
  return variables;
}

Words rank_variable_names() {
  auto names = words(
      "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK "
      "ROLE_WORLD_SIZE TORCHELASTIC_RESTART_COUNT MASTER_ADDR MASTER_PORT OMP_NUM_THREADS "
      "TF_CONFIG YOKE_GPU YOKE_GPU_UUID YOKE_DEVICE YOKE_DEVICES YOKE_CPUS YOKE_SPARE_CPUS "
      "YOKE_TERMINAL YOKE_WORKERS JAX_COORDINATOR_ADDRESS JAX_LOCAL_DEVICE_IDS PET_NNODES "
      "PET_NODE_RANK PET_NPROC_PER_NODE PET_MASTER_ADDR PET_MASTER_PORT PET_RDZV_ENDPOINT");
  names.insert(names.end(), {placed_variable, roster_variable, gate_variable, watch_socket_variable,
                             second_rank_variable});
  return names;
}

int master_port(const Environment& environment, int restart) {
  if (const auto given = value_of(environment, "MASTER_PORT"); !given.empty()) {
    const auto port = to_count(given);
    if (!port || *port < 1 || *port > 65535) {
      throw std::invalid_argument(
          fmt::format("MASTER_PORT='{}' is not a port; unset it, and one is chosen", given));
    }
    return *port;
  }
  const auto number = [&](const char* name) -> long {
    return to_count(value_of(environment, name)).value_or(0);
  };
  const long job = environment.contains("SLURM_JOB_ID") ? number("SLURM_JOB_ID") : getpid();
  constexpr long first = 10000;
  constexpr long prime = 21997;
  const long restarts = number("SLURM_RESTART_COUNT") + restart;
  const long hash = job * 1009 + number("SLURM_STEP_ID") * 37 + restarts * 7919;
  return static_cast<int>(first + hash % prime);
}

}  // namespace yoke::slurm
