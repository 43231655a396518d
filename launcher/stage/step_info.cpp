#include "launcher/stage/step_info.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>

#include <algorithm>

#include "base/random.hpp"
#include "slurm/site.hpp"
#include "slurm/watch.hpp"

namespace yoke::slurm {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, id, name, pci, uuid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Grant, gpus, in_step, narrowed, isolated, shared)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TaskReport, id, node, node_name, grant)
}  // namespace yoke::slurm

namespace yoke::launcher {
namespace {

using nlohmann::json;

bool is_free(int port) {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  return bind(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ||
         errno != EADDRINUSE;
}

/// Prefers the user's MASTER_ADDR, which may select a network, unless other nodes cannot reach it.
std::string master_address(const std::string& chosen, std::size_t nodes,
                           const Environment& environment) {
  auto given = value_of(environment, "MASTER_ADDR");
  const bool loopback = given == "localhost" || given.starts_with("127.");
  if (given.empty() || (loopback && nodes > 1)) return chosen;
  return given;
}

/// Returns all the job step's GPUs on this node, or none if they cannot be determined.
std::vector<slurm::Gpu> all_granted(const slurm::Grant& grant, const Machine& machine,
                                    const Environment& environment) {
  const auto known = topology::parse_indexes(value_of(environment, slurm::step_gpus_variable));
  auto gpus = slurm::step_gpus(grant.in_step, known, machine.inventory);
  if (!gpus.empty()) return gpus;
  for (const auto& node :
       slurm::ask_job_nodes(value_of(environment, "SLURM_JOB_ID"), environment)) {
    if (node.name == slurm::node_name(environment)) {
      gpus = slurm::step_gpus(grant.in_step, node.gpu_indexes, machine.inventory);
    }
  }
  return gpus;
}

/// Reads this task's GPUs. If `widen` is set, it undoes Slurm's implied binding where it can.
slurm::Grant read_task_grant(const Machine& machine, const Environment& environment, bool widen) {
  auto grant = slurm::read_grant(environment, machine.inventory);
  if (!grant.narrowed || (!grant.gpus.empty() && (!widen || grant.isolated))) return grant;
  if (auto all = all_granted(grant, machine, environment); !all.empty()) {
    grant.gpus = std::move(all);
    grant.narrowed = false;
  } else if (grant.gpus.empty()) {
    throw std::invalid_argument(
        "Slurm has not said which GPUs the job step has; leave out --gpu-bind=none");
  }
  return grant;
}

bool needs_gate(const slurm::Task& task, const Environment& environment) {
  return task.size > 1 && !environment.contains("PMIX_NAMESPACE");
}

void gather_reports(StepInfo& step_info, bool widen, const slurm::Task& task,
                    rendezvous::Exchange& exchange, const slurm::StageSettings& settings,
                    const Environment& environment) {
  json mine{{"host", slurm::host_name()}};
  try {
    if (!widen) step_info.machine = inspect_machine(environment);
    step_info.grant = read_task_grant(step_info.machine, environment, widen);
    if (task.id == 0) {
      const int extra_ports = settings.tf_config ? 16 : 1;  // The next port is JAX's.
      mine["port"] = rendezvous_here(extra_ports, settings, environment).port;
      if (settings.watch) mine["key"] = slurm::new_watch_key();
      if (needs_gate(task, environment)) {
        mine["gate"] = first_node_address(task, environment) + ' ' + random_hex(16);
      }
    }
    mine["report"] =
        slurm::TaskReport{task.id, task.node, slurm::node_name(environment), step_info.grant};
  } catch (const std::exception& error) {
    mine["error"] = fmt::format("on {}: {}", slurm::node_name(environment), error.what());
  }
  const auto packed = json::to_msgpack(mine);
  step_info.tasks.clear();
  step_info.rendezvous.addresses.resize(task.per_node.size());
  for (const auto& answer : exchange.all_gather({packed.begin(), packed.end()})) {
    const auto theirs = json::from_msgpack(answer);
    if (theirs.contains("error")) throw std::invalid_argument(theirs["error"].get<std::string>());
    step_info.tasks.push_back(theirs["report"]);
    step_info.rendezvous.addresses.at(step_info.tasks.back().node) = theirs["host"];
    if (theirs.contains("port")) step_info.rendezvous.port = theirs["port"];
    if (theirs.contains("key")) step_info.watch_key = theirs["key"];
    if (theirs.contains("gate")) step_info.rendezvous.gate = theirs["gate"];
  }
}

}  // namespace

std::string first_node_address(const slurm::Task& task, const Environment& environment) {
  if (task.per_node.size() == 1) return "127.0.0.1";
  const auto nodes = slurm::expand_hosts(value_of(environment, "SLURM_STEP_NODELIST"));
  return slurm::address_of_node(nodes.at(0), environment);
}

slurm::Rendezvous rendezvous_here(int more, const slurm::StageSettings& settings,
                                  const Environment& environment) {
  int port = slurm::master_port(environment, settings.restart);
  if (value_of(environment, "MASTER_PORT").empty()) {
    for (int probe = port; probe <= port + more && probe < 65000; ++probe) {
      if (!is_free(probe)) port = probe + 1;
    }
  }
  return {{"127.0.0.1"}, master_address("127.0.0.1", 1, environment), port};
}

StepInfo gather_step_info(const slurm::Task& task, rendezvous::Exchange& exchange,
                          const slurm::StageSettings& settings, const Environment& environment) {
  StepInfo step_info;
  gather_reports(step_info, false, task, exchange, settings, environment);
  // The second round is rarely needed, and may cost each task a call to the controller.
  if (slurm::has_unseen_gpus(step_info.tasks, settings)) {
    gather_reports(step_info, true, task, exchange, settings, environment);
  }
  const auto& first_node = step_info.rendezvous.addresses[step_info.tasks.front().node];
  step_info.rendezvous.master = master_address(first_node, task.per_node.size(), environment);
  return step_info;
}

StepInfo infer_step_info(const slurm::Task& task, const slurm::StageSettings& settings,
                         const Environment& environment) {
  StepInfo step_info;
  step_info.machine = inspect_machine(environment);
  const bool widen = !settings.keep_gpus && !settings.bind_only;
  step_info.grant = read_task_grant(step_info.machine, environment, widen);
  auto others = step_info.grant;
  if (others.narrowed) others.gpus = all_granted(others, step_info.machine, environment);
  if (others.narrowed && others.gpus.empty()) {
    throw std::invalid_argument(
        "each task sees only some of the GPUs, and they cannot compare; add --mpi=pmix");
  }
  for (int id = 0; id < task.per_node[task.node]; ++id) {
    step_info.tasks.push_back(
        {id, 0, slurm::node_name(environment), id == task.local_id ? step_info.grant : others});
  }
  if (settings.bind_only) return step_info;
  if (settings.watch && task.size == 1) step_info.watch_key = slurm::new_watch_key();

  const auto first = first_node_address(task, environment);
  step_info.rendezvous = {{first},
                          master_address(first, task.per_node.size(), environment),
                          slurm::master_port(environment, settings.restart)};
  const auto secret = value_of(environment, slurm::secret_variable);
  if (!secret.empty() && needs_gate(task, environment)) {
    step_info.rendezvous.gate = first + ' ' + secret;
  }
  return step_info;
}

}  // namespace yoke::launcher
