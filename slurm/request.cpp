#include "slurm/request.hpp"

#include <algorithm>
#include <climits>
#include <initializer_list>
#include <utility>

#include "topology/text.hpp"

namespace yoke::slurm {
namespace {

/// What the user asked for, on the command line or in srun's input variables.
struct Asked {
  const SrunCommand& command;
  const Environment& environment;

  [[nodiscard]] std::string text(std::string_view name) const { return asked(command, environment, name).value_or(""); }
  [[nodiscard]] int number(std::string_view name) const { return to_count(text(name)).value_or(0); }
  [[nodiscard]] bool any(std::initializer_list<std::string_view> names) const {
    return std::any_of(names.begin(), names.end(), [&](auto name) { return asked(command, environment, name); });
  }
  [[nodiscard]] std::vector<GpuCount> gpus_per_node() const {
    const auto gres = gpus_in_gres(text("gres"));
    return gres.empty() ? gpus_in_option(text("gpus-per-node")) : gres;
  }
  [[nodiscard]] bool gpus_per_task() const {
    return any({"gpus-per-task"}) || !gpus_in_gres(text("tres-per-task")).empty();
  }
  [[nodiscard]] bool task_count() const {
    return any({"ntasks", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-socket", "gpus-per-socket"}) ||
           gpus_per_task() || text("distribution").starts_with("arbitrary");
  }
  /// From 23.11 on, a job with GPUs for each task hands its steps the binding that this implies.
  [[nodiscard]] bool implied_binding() const {
    const auto binding = text("tres-bind");
    return !command.find("tres-bind") && binding.find('+') == std::string::npos &&
           ((gpus_per_task() && binding.starts_with("gres/gpu:per_task:")) ||
            (any({"ntasks-per-gpu"}) && binding.starts_with("gres/gpu:single:")));
  }
  [[nodiscard]] bool gpus() const {
    return total(gpus_per_node()) > 0 || gpus_per_task() || any({"gpus", "gpus-per-socket", "ntasks-per-gpu"});
  }
};

/// The nodes that could run the step.
std::vector<NodeResources> eligible_nodes(const Asked& user, const Site& site) {
  auto wanted = user.gpus_per_node();
  const int least = std::max(1, total(wanted));
  if (wanted.empty()) wanted = gpus_in_option(user.text(user.any({"gpus"}) ? "gpus" : "gpus-per-task"));
  const auto offers = [](const NodeResources& node, const GpuCount& want) {
    return std::any_of(node.gpus.begin(), node.gpus.end(),
                       [&](const GpuCount& has) { return want.type.empty() || has.type == want.type; });
  };
  auto nodes = site.nodes;
  std::erase_if(nodes, [&](const NodeResources& node) {
    return total(node.gpus) < least ||
           !std::all_of(wanted.begin(), wanted.end(), [&](const GpuCount& want) { return offers(node, want); });
  });
  if (user.text("hint") == "nomultithread" || user.number("threads-per-core") == 1) {
    for (auto& node : nodes) node.cpus /= std::max(1, std::exchange(node.threads_per_core, 1));
  }
  return nodes;
}

void ask_for_tasks(const Asked& user, const std::vector<NodeResources>& nodes, bool can_fan_out, Request& request) {
  int per_node = total(user.gpus_per_node());
  auto in_all = gpus_in_option(user.text("gpus"));
  // A step that names no GPUs has its job's.
  if (per_node == 0 && in_all.empty() && user.any({"jobid"}) && !nodes.empty() && user.text("gres") != "none") {
    in_all.emplace_back();
    for (const auto& node : nodes) in_all.front().count += total(node.gpus);
    const auto like_first = [&](const NodeResources& node) { return total(node.gpus) == total(nodes.front().gpus); };
    if (std::all_of(nodes.begin(), nodes.end(), like_first)) per_node = total(nodes.front().gpus);
  }
  if (per_node == 1 || (per_node == 0 && (in_all.size() != 1 || total(in_all) < 2))) return;
  // Slurm refuses more GPUs than there are at once, but with a task for each the job would wait for ever.
  long offered = 0;
  for (const auto& node : nodes) offered += total(node.gpus);
  if (!nodes.empty() && total(in_all) > offered) return;

  const long cpus_per_task = std::max(1, user.number("cpus-per-task"));
  const bool short_of_cpus = std::any_of(nodes.begin(), nodes.end(), [&](const NodeResources& node) {
    return node.cpus < cpus_per_task * (per_node > 0 ? per_node : std::min(total(node.gpus), total(in_all)));
  });
  if (short_of_cpus && can_fan_out) return;
  if (short_of_cpus) request.options["overcommit"] = "";
  if (per_node > 0) {
    request.options["ntasks-per-node"] = std::to_string(per_node);
  } else {
    // A count alone is dealt without regard to where the GPUs are.
    request.options["ntasks"] = std::to_string(total(in_all));
    request.options["gpus-per-task"] = in_all.front().type.empty() ? "1" : in_all.front().type + ":1";
  }
}

std::vector<GpuCount> gpus_for_each_task(const Asked& user, const Request& request) {
  const auto added = request.options.find("gpus-per-task");
  return gpus_in_option(added == request.options.end() ? user.text("gpus-per-task") : added->second);
}

long megabytes(const std::string& size) {
  const auto digits = size.substr(0, size.find_first_not_of("0123456789"));
  const long value = to_count(digits).value_or(0);
  const auto unit = lower_case(size.substr(digits.size(), 1));
  return unit == "t" ? value << 20 : unit == "g" ? value << 10 : unit == "k" ? value >> 10 : value;
}

/// The CPUs, in whole cores, that each of `parts(node)` parts can have on every one of the nodes.
template <class Parts>
long cpu_share(const std::vector<NodeResources>& nodes, long megabytes_per_cpu, Parts parts) {
  long share = nodes.empty() ? 0 : LONG_MAX;
  for (const auto& node : nodes) {
    const long cpus = megabytes_per_cpu > 0 ? std::min<long>(node.cpus, node.megabytes / megabytes_per_cpu) : node.cpus;
    const long each = cpus / parts(node);
    share = std::min(share, each - each % std::max(1, node.threads_per_core));
  }
  return share;
}

void ask_for_cpus(const Asked& user, const Site& site, const std::vector<NodeResources>& nodes, int site_choice,
                  Request& request) {
  if (user.any({"jobid", "cpus-per-task", "cpus-per-gpu", "mincpus", "extra-node-info", "cores-per-socket",
                "overcommit", "ntasks-per-core"}) ||
      user.text("tres-per-task").find("cpu") != std::string::npos || request.options.contains("overcommit") ||
      !user.gpus()) {
    return;
  }
  long per_cpu = user.any({"mem", "mem-per-gpu"}) ? 0 : site.default_megabytes_per_cpu;
  if (user.any({"mem-per-cpu"})) per_cpu = megabytes(user.text("mem-per-cpu"));

  if (!user.any({"exclusive"})) {
    const long fair = cpu_share(nodes, per_cpu, [](const NodeResources& node) { return total(node.gpus); });
    const long share = site_choice > 0 ? std::min<long>(site_choice, fair) : site.has_default_cpus_per_gpu ? 0 : fair;
    if (share == 0) return;
    // --cpus-per-gpu is right for any number of tasks, but not always usable. Beside --gpus-per-task, 22.05 allocates
    // too many GPUs of a type and 24.11 cannot fill unequal nodes. Beside another resource, 24.11 finds no node.
    const int per_task = total(gpus_for_each_task(user, request));
    const int per_node = total(user.gpus_per_node());
    if (per_task > 0) {
      request.options["cpus-per-task"] = std::to_string(share * per_task);
    } else if (split(user.text("gres"), ',').size() <= gpus_in_gres(user.text("gres")).size()) {
      request.options["cpus-per-gpu"] = std::to_string(share);
    } else if (!user.task_count() && per_node > 0) {
      request.options["cpus-per-task"] =
          std::to_string(request.options.contains("ntasks-per-node") ? share : share * per_node);
    } else if (const int tasks = std::max(user.number("ntasks-per-node"), user.number("ntasks")); tasks > 0) {
      request.options["cpus-per-task"] = std::to_string(std::max<long>(1, share * per_node / tasks));
    }
    return;
  }
  // The job has whole nodes, but its step gets one CPU a task, whatever --cpus-per-gpu says.
  const auto tasks = [&](const NodeResources& node) {
    if (request.options.contains("ntasks-per-node")) return total(user.gpus_per_node());
    if (user.number("ntasks-per-node") > 0) return user.number("ntasks-per-node");
    const int most = total(node.gpus) * request.settings.ranks_per_gpu;
    const int in_all = request.options.contains("ntasks") ? most : user.number("ntasks");
    return in_all > 0 ? std::min(in_all, most) : user.task_count() ? most : 1;
  };
  const long share = cpu_share(nodes, per_cpu, tasks);
  if (share > 0) request.options["cpus-per-task"] = std::to_string(share);
}

}  // namespace

Request request(const SrunCommand& command, const Environment& environment, const Site& site,
                const RequestPolicy& policy, StageSettings settings) {
  const Asked user{command, environment};
  settings.keep_cpus = user.any({"cpu-bind"}) && user.text("cpu-bind") != "verbose" && user.text("cpu-bind") != "v";
  settings.keep_memory = user.any({"mem-bind"});
  settings.keep_gpus = user.any({"gpu-bind", "accel-bind"}) ||
                       (user.text("tres-bind").find("gpu") != std::string::npos && !user.implied_binding());
  settings.terminal &= !user.any({"output", "label"});
  settings.managed = policy.may_set_task_count;
  if (settings.ranks_per_gpu == 1) settings.ranks_per_gpu = std::max(1, user.number("ntasks-per-gpu"));
  Request request{{}, settings};
  auto& options = request.options;

  if (policy.may_set_task_count) {
    const auto nodes = eligible_nodes(user, site);
    // Ranks that share a GPU are started by one task, which needs no CPU for each.
    if (!user.task_count() && settings.ranks_per_gpu == 1) ask_for_tasks(user, nodes, policy.can_fan_out, request);
    ask_for_cpus(user, site, nodes, policy.cpus_per_gpu, request);

    const auto has = [&](const char* type) {
      return std::count(site.mpi_types.begin(), site.mpi_types.end(), type) > 0;
    };
    // Without PMIx, PMI-2 still lets the tasks tell each other which GPUs they have.
    if (!user.any({"mpi"}) && (has("pmix") || has("pmi2"))) options["mpi"] = has("pmix") ? "pmix" : "pmi2";
    if (!user.any({"kill-on-bad-exit"})) options["kill-on-bad-exit"] = "1";
    if (site.in_step && !user.any({"overlap", "exclusive", "exact"})) options["overlap"] = "";
    // Leaves each task the step's whole share to plan with. srun refuses it beside the other four.
    if (site.binds_cpus && !user.any({"cpu-bind", "hint", "threads-per-core", "ntasks-per-core", "extra-node-info"})) {
      options["cpu-bind"] = "none";
    }
  }
  const bool narrows = user.gpus_per_task() || user.any({"ntasks-per-gpu"}) || options.contains("gpus-per-task");
  if (narrows && !settings.keep_gpus && site.can_unbind_gpus) options["gpu-bind"] = "none";
  if (options.contains("gpu-bind") && user.implied_binding()) options["tres-bind"] = "gres/gpu:none";
  // Left to itself, 22.05 makes a binding that it cannot read from a count with a type.
  const auto per_task = gpus_for_each_task(user, request);
  if (!per_task.empty() && !settings.keep_gpus && !settings.bind_only) {
    options.emplace("gpu-bind", "per_task:" + std::to_string(total(per_task)));
  }
  return request;
}

}  // namespace yoke::slurm
