#include "launcher/stage/assign.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "slurm/advice.hpp"
#include "slurm/watch.hpp"
#include "topology/bind.hpp"

namespace yoke::launcher {
namespace {

using topology::format_indexes;

/// Tells a job that has too few cores for its GPUs how to get its share of the node.
void advise_on_cores(topology::Plan& plan, const slurm::NodeLayout& layout,
                     const topology::Node& node, const Environment& environment) {
  if (layout.gpus.empty() || node.gpus.empty()) return;
  const auto fair_cores = node.cores.size() / node.gpus.size();
  const bool shared = plan.cores < plan.ranks.size();
  // A rank needs two cores, or else one core must both drive the GPU and load its data.
  if (plan.cores >= std::min(2 * plan.ranks.size(), fair_cores * layout.gpus.size())) return;
  if (!shared) {
    plan.warnings.push_back(fmt::format("the job step has {} for {}", counted(plan.cores, "core"),
                                        counted(plan.ranks.size(), "rank")));
  }
  // The other ranks wait for this one, so a slow slurmctld only costs the advice its number.
  const auto offer = slurm::ask_own_node(environment, std::chrono::seconds(1));
  plan.warnings.back() +=
      ", so the GPUs will wait; " + slurm::advise_more_cores(environment, offer);
}

void print_warnings(const topology::Plan& plan, const slurm::NodeLayout& layout,
                    const slurm::Grant& grant, const std::string& host) {
  auto warnings = plan.warnings;
  if (layout.isolated && !layout.gpus.front().is_slice()) {
    warnings.emplace_back(
        "a device cgroup hides each task's GPU from the others, so NCCL copies through host "
        "memory. Leave out --gpu-bind, and start with yrun or the plugin");
  }
  if (grant.narrowed && std::cmp_less(layout.gpus.size(), grant.in_step)) {
    warnings.push_back(
        fmt::format("the tasks see only {} of the job step's {} GPUs; leave out --gpu-bind",
                    layout.gpus.size(), grant.in_step));
  }
  for (const auto& warning : warnings) say(fmt::format("warning: on {}, {}", host, warning));
}

void warn_about_layout(const slurm::Layout& layout, const slurm::StageSettings& settings) {
  std::size_t tasks = 0;
  for (const auto& node : layout.nodes) tasks += node.tasks.size();
  if (settings.counted_tasks && layout.fan_out && std::cmp_greater(layout.size, tasks)) {
    say(fmt::format(
        "warning: the job step was asked for {}, and runs {} ranks to use all its GPUs. Leave the "
        "task count out, or give a rank several GPUs with --yoke-gpus-per-rank",
        counted(tasks, "task"), layout.size));
  }
  if (settings.standalone && layout.nodes.size() > 1) {
    say(fmt::format("warning: with --standalone, each of the {} nodes trains alone; leave it out",
                    layout.nodes.size()));
  }
}

std::string describe_placement(int rank, const std::string& host, std::span<const slurm::Gpu> gpus,
                               const topology::Placement& placement) {
  Words labels;
  for (const auto& each : gpus) labels.push_back(each.label());
  const auto gpu = gpus.empty() ? "no GPU" : "GPU " + join(labels, " ");
  auto line =
      fmt::format("rank {} on {}: {}, CPUs {}", rank, host, gpu, format_indexes(placement.cpus));
  if (!placement.spare_cpus.empty()) {
    line += fmt::format(" (spare {})", format_indexes(placement.spare_cpus));
  }
  if (!placement.numa.empty()) line += ", NUMA " + format_indexes(placement.numa);
  if (!placement.nics.empty()) line += ", NIC " + join(placement.nics, " ");
  return line;
}

}  // namespace

std::vector<Rank> assign(const slurm::Layout& layout, int node, int only, const StepInfo& step_info,
                         const slurm::StageSettings& settings, const Environment& environment) {
  const auto& here = layout.nodes[node];
  const auto own_cpus = topology::current_cpus();
  Words gpus;
  for (int slot = 0; slot < std::ssize(here.slots); ++slot) {
    for (const auto& gpu : here.gpus_in(slot)) gpus.push_back(gpu.pci);
    if (here.gpus.empty()) gpus.emplace_back();
  }
  const bool discovery_failed = !step_info.machine.discovery_error.empty();
  auto allowed_cpus = own_cpus;
  if (!settings.local && !discovery_failed) allowed_cpus = slurm::step_cpus(environment, own_cpus);
  auto plan = topology::grouped(topology::plan(step_info.machine.node, gpus, allowed_cpus),
                                here.gpus_per_slot);
  // The user's --cpu-bind applies to tasks. The ranks of a fan-out divide their tasks' CPUs, unless
  // the binding is "none".
  const bool keep_cpus =
      discovery_failed ||
      (settings.keep_cpus &&
       (!layout.fan_out || value_of(environment, "SLURM_CPU_BIND_LIST").empty()));
  const bool keep_memory = keep_cpus || settings.keep_memory || topology::has_memory_policy();
  if (keep_cpus) {
    plan.warnings.clear();
    // The variable may be left from another job, and then looks just like the user's choice.
    if (!discovery_failed && allowed_cpus.size() < here.ranks.size() &&
        !value_of(environment, "SLURM_CPU_BIND_LIST").empty()) {
      plan.warnings.push_back(fmt::format(
          "--cpu-bind or SLURM_CPU_BIND puts {} on {}; leave out the one, and unset the other",
          counted(here.ranks.size(), "rank"), counted(allowed_cpus.size(), "CPU")));
    }
  } else if (only <= 0 && !settings.bind_only && environment.contains("SLURM_JOB_ID")) {
    advise_on_cores(plan, here, step_info.machine.node, environment);
  }
  if (discovery_failed) {
    plan.warnings.push_back(step_info.machine.discovery_error + "; the ranks run unbound");
  }
  if (!step_info.machine.site_file_warning.empty()) {
    plan.warnings.push_back(step_info.machine.site_file_warning);
  }
  const auto host = slurm::node_name(environment);
  if (only <= 0 && (!settings.bind_only || discovery_failed)) {
    print_warnings(plan, here, step_info.grant, host);
  }
  if (only <= 0 && node == 0 && !settings.bind_only) warn_about_layout(layout, settings);

  std::vector<Rank> ranks;
  for (int local = 0; std::cmp_less(local, here.ranks.size()); ++local) {
    if (only >= 0 && local != only) continue;
    const auto [number, slot] = here.ranks[local];
    auto placement = plan.ranks[slot];
    if (keep_cpus) {
      placement.cpus = own_cpus;
      placement.spare_cpus.clear();
      placement.cores = std::min(placement.cores, own_cpus.size());
    }
    if (keep_memory) placement.numa.clear();
    Rank& rank = ranks.emplace_back(Rank{number, {{}, placement.numa, {}}});
    if (!keep_cpus) rank.assignment.cpus = placement.cpus;
    if (!settings.bind_only) {
      rank.assignment.variables =
          slurm::rank_variables({layout, node, local, step_info.grant.gpus, placement,
                                 step_info.rendezvous, step_info.machine.inventory.amd},
                                settings, environment);
    }
    if (!step_info.watch_key.empty()) {
      rank.assignment.variables[slurm::watch_key_variable] = step_info.watch_key;
    }
    if (settings.verbose) say(describe_placement(number, host, here.gpus_in(slot), placement));
  }
  return ranks;
}

}  // namespace yoke::launcher
