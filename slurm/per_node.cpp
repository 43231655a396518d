#include "slurm/per_node.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"
#include "slurm/wrapped.hpp"

namespace yoke::slurm {
namespace {

constexpr auto accelerate = "accelerate launch";

/// Returns whether the launcher's own options, which end at the script, hold the text.
bool is_given(const Launcher& launcher, const char* text) {
  for (const auto& word : launcher.arguments) {
    if (word.ends_with(".py")) break;
    if (word.find(text) != std::string::npos) return true;
  }
  return false;
}

std::string leave_out(const Launcher& launcher) {
  const auto script = python_script_in(launcher.arguments);
  const auto suggestion = script.empty() ? "PROGRAM" : "python " + shell_quoted(script);
  return fmt::format(
      "{} starts processes of its own, and would do so once for each GPU. Leave it out: yrun "
      "[OPTION...] {}",
      launcher.name, suggestion);
}

}  // namespace

Words settle_launcher(StageSettings& settings, const Words& program,
                      const Environment& environment) {
  const auto typed = look_through(program);
  const auto script = look_into_script(program, environment);
  Words warnings;
  settings.clean_apptainer = typed.clean_apptainer || script.clean_apptainer ||
                             environment.contains("APPTAINER_CLEANENV") ||
                             environment.contains("SINGULARITY_CLEANENV");
  if (const auto& cleaner = typed.cleaner.empty() ? script.cleaner : typed.cleaner;
      !cleaner.empty()) {
    warnings.push_back(fmt::format(
        "{} drops RANK and the other variables, so each rank would train alone. Leave it out, or "
        "pass the variables on",
        cleaner));
  }

  const bool in_script = typed.launcher.name.empty();
  const auto& launcher = in_script ? script.launcher : typed.launcher;
  if (launcher.name.empty()) return warnings;
  if (!launcher.per_node) {
    if (launcher.outermost) throw std::invalid_argument(leave_out(launcher));
    if (!settings.owns_node()) warnings.push_back(leave_out(launcher));
    return warnings;
  }
  // A script may start its launcher only under some condition, so the user must decide.
  if (in_script && !settings.owns_node()) {
    warnings.push_back(fmt::format(
        "the script has {} in it, and runs once for each GPU. To run it once on each node, add "
        "--yoke-gpus-per-rank=all",
        launcher.name));
    return warnings;
  }
  if (settings.gpus_per_rank > 1 || settings.tf_config) {
    throw std::invalid_argument(
        fmt::format("{} starts a worker on each GPU itself, so leave out {}", launcher.name,
                    settings.tf_config ? "--yoke-tf-config" : "--yoke-gpus-per-rank"));
  }
  settings.gpus_per_rank = all_gpus;
  settings.launcher = true;
  settings.equal_nodes = launcher.name == accelerate;
  settings.c10d = is_given(launcher, "c10d");
  settings.standalone = is_given(launcher, "--standalone");
  if (launcher.name == accelerate && !is_given(launcher, "machine")) {
    warnings.emplace_back(
        "accelerate launch is not told of the other nodes. Start it directly with yrun, or give it "
        "--num_machines, --machine_rank and the rest");
  }
  return warnings;
}

Words with_launcher_options(const Words& program) {
  if (look_through(program).launcher.name != accelerate) return program;
  return with_accelerate_options(
      program,
      "--num_machines $PET_NNODES --machine_rank $PET_NODE_RANK --num_processes $YOKE_WORKERS "
      "--main_process_ip $PET_MASTER_ADDR --main_process_port $PET_MASTER_PORT");
}

Environment launcher_variables(const RankDescription& rank, const StageSettings& settings) {
  int workers = 0;
  for (const auto& node : rank.layout.nodes) workers += node.workers;
  const auto port = std::to_string(rank.rendezvous.port);
  Environment variables{
      {"PET_NNODES", std::to_string(rank.layout.nodes.size())},
      {"PET_NODE_RANK", std::to_string(rank.node)},
      {"PET_NPROC_PER_NODE", std::to_string(rank.layout.nodes[rank.node].workers)},
      {"PET_MASTER_ADDR", rank.rendezvous.master},
      {"PET_MASTER_PORT", port},
      {"YOKE_WORKERS", std::to_string(workers)}};
  // With the static backend, an endpoint would override the user's own --master-addr.
  if (settings.c10d) variables["PET_RDZV_ENDPOINT"] = rank.rendezvous.master + ':' + port;
  return variables;
}

}  // namespace yoke::slurm
