#include "launcher/stage/start.hpp"

#include <fmt/format.h>

#include "launcher/stage/pmix_server.hpp"

namespace yoke::launcher {

void complete(std::vector<Rank>& ranks, const Stage& stage, bool keep_pmix) {
  for (auto& rank : ranks) {
    for (const auto& [name, value] : stage.environment) {
      const bool pmix = name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_");
      if ((pmix && !keep_pmix) || name.starts_with("PMI_") || name == slurm::settings_variable) continue;
      rank.assignment.variables.emplace(name, value);
    }
  }
}

int fan_out(const slurm::Layout& layout, int node, const Survey& survey, const Stage& stage, bool serve,
            Exchange* relay) {
  auto ranks = assign(layout, node, -1, survey, stage.settings, stage.environment);
  complete(ranks, stage, false);
  const Signals signals;
  if (serve) {
    start_pmix_server(layout, node, relay);
    for (auto& rank : ranks) {
      for (const auto& [name, value] : pmix_variables(rank.number)) rank.assignment.variables[name] = value;
    }
  }
  return supervise(ranks, stage.program, signals, stage.settings.label);
}

int run_locally(Stage stage) {
  stage.settings.local = true;
  if (!find_program(stage.program.front(), stage.environment)) {
    throw std::invalid_argument(
        fmt::format("cannot run {}: no such program, or not executable", stage.program.front()));
  }
  Survey survey;
  survey.machine = inspect_machine(stage.environment);
  survey.grant = slurm::read_grant(stage.environment, survey.machine.inventory);
  // A shell's task may see only part of its step, and that part is what it has.
  survey.grant.narrowed = false;
  const auto layout = slurm::lay_out_locally(survey.grant.gpus, stage.settings);
  survey.rendezvous = rendezvous_here(stage.settings.tf_config ? layout.size : 0, stage.settings, stage.environment);
  if (layout.size == 1 && !stage.settings.managed) {
    auto ranks = assign(layout, 0, 0, survey, stage.settings, stage.environment);
    complete(ranks, stage, false);
    become(ranks.front(), stage.program);
  }
  guard_descendants();
  const int status = fan_out(layout, 0, survey, stage, true, nullptr);
  kill_descendants();
  return status;
}

int report(const std::exception& error) {
  say(error.what());
  return status_for(error);
}

}  // namespace yoke::launcher
