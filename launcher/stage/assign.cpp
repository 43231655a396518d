#include "launcher/stage/assign.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "topology/bind.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

using topology::format_indexes;

/// Tells a job that has too few cores for its GPUs how to get its share of the node.
void advise_on_cores(topology::Plan& plan, const slurm::NodeLayout& layout, const topology::Node& node) {
  if (layout.gpus.empty() || node.gpus.empty()) return;
  const auto fair_cores = node.cores.size() / node.gpus.size();
  const bool shared = plan.cores < plan.ranks.size();
  // One core must both drive the GPU and load its data.
  if (plan.cores >= std::min(2 * plan.ranks.size(), fair_cores * layout.gpus.size())) return;
  if (!shared) {
    plan.warnings.push_back(
        fmt::format("the step has {} for {}", counted(plan.cores, "core"), counted(plan.ranks.size(), "rank")));
  }
  plan.warnings.back() += fmt::format(", so the GPUs will wait. Add to the job: #SBATCH --cpus-per-gpu={}",
                                      fair_cores * node.cores.front().cpus.size());
}

void warn(const topology::Plan& plan, const slurm::NodeLayout& layout, const slurm::Grant& grant,
          const std::string& host) {
  auto warnings = plan.warnings;
  if (layout.isolated && !layout.gpus.front().is_slice()) {
    warnings.emplace_back(
        "a device cgroup hides each task's GPU from the others, so NCCL copies through host memory. Leave out "
        "--gpu-bind, and start with yrun or the plugin");
  }
  if (grant.narrowed && std::cmp_less(layout.gpus.size(), grant.in_step)) {
    warnings.push_back(fmt::format("the tasks see only {} of the step's {} GPUs; leave out --gpu-bind",
                                   layout.gpus.size(), grant.in_step));
  }
  for (const auto& warning : warnings) say(fmt::format("warning: on {}, {}", host, warning));
}

std::string describe(int rank, const std::string& host, const std::string& gpu, const topology::Placement& placement) {
  auto line = fmt::format("rank {} on {}: {}, CPUs {}", rank, host, gpu, format_indexes(placement.cpus));
  if (!placement.spare_cpus.empty()) line += fmt::format(" (spare {})", format_indexes(placement.spare_cpus));
  if (!placement.numa.empty()) line += ", NUMA " + format_indexes(placement.numa);
  if (!placement.nics.empty()) line += ", NIC " + join(placement.nics, " ");
  return line;
}

}  // namespace

std::vector<Rank> assign(const slurm::Layout& layout, int node, int only, const Survey& survey,
                         const slurm::StageSettings& settings, const Environment& environment) {
  const auto& here = layout.nodes[node];
  const auto own_cpus = topology::current_cpus();
  Words gpus;
  for (const int gpu : here.slots) gpus.push_back(gpu < 0 ? "" : here.gpus[gpu].pci);
  const bool blind = !survey.machine.trouble.empty();
  auto plan = topology::plan(survey.machine.node, gpus,
                             settings.local || blind ? own_cpus : slurm::step_cpus(environment, own_cpus));
  // The user's binding is of tasks. The ranks of a fan-out divide it, unless it is none.
  const bool keep_cpus =
      blind || (settings.keep_cpus && (!layout.fan_out || value_of(environment, "SLURM_CPU_BIND_LIST").empty()));
  const bool keep_memory = keep_cpus || settings.keep_memory || topology::has_memory_policy();
  if (keep_cpus) {
    plan.warnings.clear();
  } else if (environment.contains("SLURM_JOB_ID")) {
    advise_on_cores(plan, here, survey.machine.node);
  }
  if (blind) plan.warnings.push_back(survey.machine.trouble + "; the ranks run unbound");
  if (!survey.machine.note.empty()) plan.warnings.push_back(survey.machine.note);
  const auto host = slurm::node_name(environment);
  if (only <= 0 && (!settings.bind_only || blind)) warn(plan, here, survey.grant, host);

  std::vector<Rank> ranks;
  for (int local = 0; std::cmp_less(local, here.seats.size()); ++local) {
    if (only >= 0 && local != only) continue;
    const auto [number, slot] = here.seats[local];
    auto placement = plan.ranks[slot];
    if (keep_cpus) {
      placement.cpus = own_cpus;
      placement.spare_cpus.clear();
      placement.cores = std::min(placement.cores, own_cpus.size());
    }
    if (keep_memory) placement.numa.clear();
    Rank& rank =
        ranks.emplace_back(Rank{number, {keep_cpus ? topology::Indexes{} : placement.cpus, placement.numa, {}}});
    if (!settings.bind_only) {
      rank.assignment.variables = slurm::rank_variables(
          {layout, node, local, survey.grant.gpus, placement, survey.rendezvous}, settings, environment);
    }
    if (!settings.verbose) continue;
    const auto* gpu = here.gpu_in(slot);
    say(describe(number, host, gpu == nullptr ? "no GPU" : "GPU " + gpu->label(), placement));
  }
  return ranks;
}

}  // namespace yoke::launcher
