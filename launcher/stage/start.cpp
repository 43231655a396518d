#include "launcher/stage/start.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <array>
#include <system_error>

#include "rendezvous/pmi_server.hpp"
#include "slurm/watch.hpp"

namespace yoke::launcher {

bool leaves_pmi_to_program(const Stage& stage) {
  return stage.settings.keep_pmi && stage.environment.contains("PMI_RANK") &&
         stage.environment.contains(slurm::secret_variable);
}

void inherit_environment(std::vector<Rank>& ranks, const Stage& stage, bool task_is_rank) {
  for (auto& rank : ranks) {
    for (const auto& [name, value] : stage.environment) {
      const bool pmix = name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_");
      if (pmix && !task_is_rank) continue;
      if (name.starts_with("PMI_") && !(task_is_rank && leaves_pmi_to_program(stage))) continue;
      if (name == slurm::settings_variable || name == slurm::secret_variable) continue;
      rank.assignment.variables.emplace(name, value);
    }
  }
}

int fan_out(const slurm::Layout& layout, int node, const StepInfo& step_info, const Stage& stage,
            Servers servers, rendezvous::Exchange* relay) {
  auto ranks = assign(layout, node, -1, step_info, stage.settings, stage.environment);
  inherit_environment(ranks, stage, false);
  rendezvous::RanksByNode nodes;
  for (const auto& each : layout.nodes) {
    auto& numbers = nodes.emplace_back();
    for (const auto& rank_slot : each.ranks) numbers.push_back(rank_slot.rank);
  }
  std::vector<Descriptor> server_ends;
  std::vector<Descriptor> rank_ends;
  for (auto& rank : ranks) {
    if (!servers.pmi) break;
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot make a socket for PMI");
    }
    server_ends.emplace_back(ends[0]);
    rank.pmi_socket = rank_ends.emplace_back(ends[1]).get();
    rank.assignment.variables.merge(Environment{{"PMI_FD", std::to_string(rank.pmi_socket)},
                                                {"PMI_RANK", std::to_string(rank.number)},
                                                {"PMI_SIZE", std::to_string(layout.size)}});
  }
  const Signals signals;
  return supervise(ranks, stage.program, signals, stage.settings, [&] {
    rank_ends.clear();
    if (servers.pmi) rendezvous::start_pmi_server(nodes, std::move(server_ends), relay);
    if (servers.pmix) rendezvous::start_pmix_server(nodes, node, relay);
    return servers.pmix;
  });
}

int run_locally(Stage stage) {
  stage.settings.local = true;
  if (!find_program(stage.program.front(), stage.environment)) {
    throw std::invalid_argument(
        fmt::format("cannot run {}: no such program, or not executable", stage.program.front()));
  }
  StepInfo step_info;
  step_info.machine = inspect_machine(stage.environment);
  step_info.grant = slurm::read_grant(stage.environment, step_info.machine.inventory);
  // A shell's task may see only some of its job step's GPUs. The ranks use only those.
  step_info.grant.narrowed = false;
  const auto layout = slurm::lay_out_locally(step_info.grant.gpus, stage.settings);
  const int extra_ports = stage.settings.tf_config ? layout.size : 1;
  step_info.rendezvous = rendezvous_here(extra_ports, stage.settings, stage.environment);
  if (stage.settings.watch) step_info.watch_key = slurm::new_watch_key();
  if (layout.size == 1 && !stage.settings.managed) {
    auto ranks = assign(layout, 0, 0, step_info, stage.settings, stage.environment);
    inherit_environment(ranks, stage, false);
    exec_rank(ranks.front(), stage.program, stage.settings);
  }
  guard_descendants();
  const int status = fan_out(layout, 0, step_info, stage, {.pmix = true}, nullptr);
  kill_descendants();
  return status;
}

int report_error(const std::exception& error) {
  say(error.what());
  return status_for(error);
}

}  // namespace yoke::launcher
