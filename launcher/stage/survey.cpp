#include "launcher/stage/survey.hpp"

#include <fmt/format.h>
#include <netinet/in.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>

#include <algorithm>

#include "slurm/site.hpp"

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
  return bind(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 || errno != EADDRINUSE;
}

/// The user's address is kept, as it may pick a network. One that other nodes cannot reach is not.
std::string master_address(const std::string& chosen, std::size_t nodes, const Environment& environment) {
  const auto given = value_of(environment, "MASTER_ADDR");
  const bool loopback = given == "localhost" || given.starts_with("127.");
  return given.empty() || (loopback && nodes > 1) ? chosen : given;
}

/// All the step's GPUs on this node, or none if that cannot be told.
std::vector<slurm::Gpu> all_granted(const slurm::Grant& grant, const Machine& machine, const Environment& environment) {
  const auto known = topology::parse_indexes(value_of(environment, slurm::step_gpus_variable));
  auto gpus = slurm::step_gpus(grant.in_step, known, machine.inventory);
  if (!gpus.empty()) return gpus;
  for (const auto& node : slurm::ask_job_nodes(value_of(environment, "SLURM_JOB_ID"), environment)) {
    if (node.name == slurm::node_name(environment)) {
      gpus = slurm::step_gpus(grant.in_step, node.gpu_indexes, machine.inventory);
    }
  }
  return gpus;
}

slurm::Grant read_grant(const Machine& machine, const Environment& environment, bool widen) {
  auto grant = slurm::read_grant(environment, machine.inventory);
  if (!grant.narrowed || (!grant.gpus.empty() && (!widen || grant.isolated))) return grant;
  if (auto all = all_granted(grant, machine, environment); !all.empty()) {
    grant.gpus = std::move(all);
    grant.narrowed = false;
  } else if (grant.gpus.empty()) {
    throw std::invalid_argument("Slurm has not said which GPUs the step has; leave out --gpu-bind=none");
  }
  return grant;
}

void one_round(Survey& survey, bool widen, const slurm::Task& task, Exchange& exchange,
               const slurm::StageSettings& settings, const Environment& environment) {
  json mine{{"host", slurm::host_name()}};
  try {
    if (!widen) survey.machine = inspect_machine(environment);
    survey.grant = read_grant(survey.machine, environment, widen);
    if (task.id == 0) mine["port"] = rendezvous_here(settings.tf_config ? 16 : 0, settings, environment).port;
    mine["report"] = slurm::TaskReport{task.id, task.node, slurm::node_name(environment), survey.grant};
  } catch (const std::exception& error) {
    mine["error"] = fmt::format("on {}: {}", slurm::node_name(environment), error.what());
  }
  const auto packed = json::to_msgpack(mine);
  survey.tasks.clear();
  survey.rendezvous.addresses.resize(task.per_node.size());
  for (const auto& answer : exchange.all_gather({packed.begin(), packed.end()})) {
    const auto theirs = json::from_msgpack(answer);
    if (theirs.contains("error")) throw std::invalid_argument(theirs["error"].get<std::string>());
    survey.tasks.push_back(theirs["report"]);
    survey.rendezvous.addresses.at(survey.tasks.back().node) = theirs["host"];
    if (theirs.contains("port")) survey.rendezvous.port = theirs["port"];
  }
}

}  // namespace

slurm::Rendezvous rendezvous_here(int more, const slurm::StageSettings& settings, const Environment& environment) {
  int port = slurm::master_port(environment, settings.restart);
  if (value_of(environment, "MASTER_PORT").empty()) {
    for (int probe = port; probe <= port + more && probe < 65000; ++probe) {
      if (!is_free(probe)) port = probe + 1;
    }
  }
  return {{"127.0.0.1"}, master_address("127.0.0.1", 1, environment), port};
}

Survey survey_step(const slurm::Task& task, Exchange& exchange, const slurm::StageSettings& settings,
                   const Environment& environment) {
  Survey survey;
  one_round(survey, false, task, exchange, settings, environment);
  // Rare, and may cost each task a call to the controller.
  if (slurm::has_unseen_gpus(survey.tasks, settings)) one_round(survey, true, task, exchange, settings, environment);
  auto& meeting = survey.rendezvous;
  meeting.master = master_address(meeting.addresses[survey.tasks.front().node], task.per_node.size(), environment);
  return survey;
}

Survey survey_alone(const slurm::Task& task, const slurm::StageSettings& settings, const Environment& environment) {
  Survey survey;
  survey.machine = inspect_machine(environment);
  survey.grant = read_grant(survey.machine, environment, !settings.keep_gpus && !settings.bind_only);
  auto others = survey.grant;
  if (others.narrowed) others.gpus = all_granted(others, survey.machine, environment);
  if (others.narrowed && others.gpus.empty()) {
    throw std::invalid_argument("each task sees only some of the GPUs, and they cannot compare; add --mpi=pmix");
  }
  for (int id = 0; id < task.per_node[task.node]; ++id) {
    survey.tasks.push_back({id, 0, slurm::node_name(environment), id == task.local_id ? survey.grant : others});
  }
  if (settings.bind_only) return survey;

  // Where Slurm's names are not the hosts' own, it knows their addresses.
  auto first = slurm::expand_hosts(value_of(environment, "SLURM_STEP_NODELIST")).at(0);
  const auto host = slurm::host_name();
  if (task.per_node.size() == 1) {
    first = "127.0.0.1";
  } else if (!(host + '.').starts_with(slurm::node_name(environment) + '.')) {
    if (auto address = slurm::ask_node_address(first, environment); !address.empty()) first = address;
  }
  survey.rendezvous = {{first},
                       master_address(first, task.per_node.size(), environment),
                       slurm::master_port(environment, settings.restart)};
  return survey;
}

}  // namespace yoke::launcher
