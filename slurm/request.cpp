// request() chooses the srun options to add to the user's command. It works in this order:
//
//   1. It records which bindings the user chose, so that yoke-stage keeps them.
//   2. ask_for_tasks() asks for a task on each GPU, unless the user gave a task count.
//   3. ask_for_cpus() asks for each GPU's share of the CPUs, unless the user or the site chose.
//   4. It adds PMIx, --kill-on-bad-exit, --overlap and --cpu-bind=none where they apply.
//   5. It undoes the GPU binding that --gpus-per-task implies, so that NCCL can reach its peers.
//
// The user's own options always win. A request must never be one that Slurm would queue forever.
// Slurm's releases differ in which combinations work, and the comments name them by number.

#include "slurm/request.hpp"

#include <algorithm>
#include <climits>
#include <initializer_list>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "slurm/layout.hpp"

namespace yoke::slurm {
namespace {

/// Reads what the user asked for, on the command line or in srun's input variables.
struct UserOptions {
  const SrunCommand& command;
  const Environment& environment;

  [[nodiscard]] std::string text(std::string_view name) const {
    return asked(command, environment, name).value_or("");
  }
  [[nodiscard]] int number(std::string_view name) const { return to_count(text(name)).value_or(0); }
  [[nodiscard]] bool any(std::initializer_list<std::string_view> names) const {
    return std::any_of(names.begin(), names.end(),
                       [&](auto name) { return asked(command, environment, name); });
  }
  [[nodiscard]] std::vector<GpuCount> gpus_per_node() const {
    const auto gres = gpus_in_gres(text("gres"));
    return gres.empty() ? gpus_in_option(text("gpus-per-node")) : gres;
  }
  [[nodiscard]] bool gpus_per_task() const {
    return any({"gpus-per-task"}) || !gpus_in_gres(text("tres-per-task")).empty();
  }
  [[nodiscard]] bool task_count() const {
    return any({"ntasks", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-socket",
                "gpus-per-socket"}) ||
           gpus_per_task() || text("distribution").starts_with("arbitrary");
  }
  /// From Slurm 23.11, a job with GPUs per task passes the implied binding on to its job steps.
  [[nodiscard]] bool implied_binding() const {
    const auto binding = text("tres-bind");
    return !command.find("tres-bind") && binding.find('+') == std::string::npos &&
           ((gpus_per_task() && binding.starts_with("gres/gpu:per_task:")) ||
            (any({"ntasks-per-gpu"}) && binding.starts_with("gres/gpu:single:")));
  }
  /// With one of these values, --exclusive only limits which other jobs may share a node.
  [[nodiscard]] bool whole_nodes() const {
    const auto scope = lower_case(text("exclusive"));
    return any({"exclusive"}) && scope != "user" && scope != "mcs" && scope != "topo" &&
           scope != "oversubscribe";
  }
  [[nodiscard]] bool gpus() const {
    return total(gpus_per_node()) > 0 || gpus_per_task() ||
           any({"gpus", "gpus-per-socket", "ntasks-per-gpu"});
  }
};

/// Returns the nodes that could run the job step.
std::vector<NodeResources> eligible_nodes(const UserOptions& user, const Site& site) {
  auto wanted = user.gpus_per_node();
  const int least = std::max(1, total(wanted));
  if (wanted.empty()) {
    const char* option = user.any({"gpus"}) ? "gpus" : "gpus-per-task";
    wanted = gpus_in_option(user.text(option));
  }
  const auto offers = [](const NodeResources& node, const GpuCount& want) {
    return std::any_of(node.gpus.begin(), node.gpus.end(), [&](const GpuCount& has) {
      return want.type.empty() || has.type == want.type;
    });
  };
  auto nodes = site.nodes;
  std::erase_if(nodes, [&](const NodeResources& node) {
    const auto is_offered = [&](const GpuCount& want) { return offers(node, want); };
    return total(node.gpus) < least || !std::all_of(wanted.begin(), wanted.end(), is_offered);
  });
  if (user.text("hint") == "nomultithread" || user.number("threads-per-core") == 1) {
    for (auto& node : nodes) node.cpus /= std::max(1, std::exchange(node.threads_per_core, 1));
  }
  return nodes;
}

/// Slurm at once refuses a request for more GPUs than exist. With tasks or CPUs for each GPU, the
/// job would wait forever instead.
bool asks_for_too_many(const UserOptions& user, const std::vector<NodeResources>& nodes) {
  long offered = 0;
  for (const auto& node : nodes) offered += total(node.gpus);
  return !nodes.empty() && total(gpus_in_option(user.text("gpus"))) > offered;
}

void ask_for_tasks(const UserOptions& user, const std::vector<NodeResources>& nodes,
                   bool can_fan_out, Request& request) {
  int per_node = total(user.gpus_per_node());
  auto in_all = gpus_in_option(user.text("gpus"));
  // A job step that names no GPUs gets those of its job.
  if (per_node == 0 && in_all.empty() && user.any({"jobid"}) && !nodes.empty() &&
      user.text("gres") != "none") {
    in_all.emplace_back();
    for (const auto& node : nodes) in_all.front().count += total(node.gpus);
    const auto like_first = [&](const NodeResources& node) {
      return total(node.gpus) == total(nodes.front().gpus);
    };
    if (std::all_of(nodes.begin(), nodes.end(), like_first)) per_node = total(nodes.front().gpus);
  }
  const int each = request.settings.gpus_per_rank;
  const int gpus = per_node > 0 ? per_node : total(in_all);
  if (gpus % each != 0) throw std::invalid_argument(indivisible(gpus, each, ""));
  if (per_node == each || (per_node == 0 && (in_all.size() != 1 || total(in_all) < 2))) return;
  const long cpus_per_task = std::max(1, user.number("cpus-per-task"));
  const bool short_of_cpus =
      std::any_of(nodes.begin(), nodes.end(), [&](const NodeResources& node) {
        const int here = per_node > 0 ? per_node : std::min(total(node.gpus), total(in_all));
        return node.cpus < cpus_per_task * (here / each);
      });
  if (short_of_cpus && can_fan_out) return;
  if (short_of_cpus) request.options["overcommit"] = "";
  if (per_node > 0) {
    request.options["ntasks-per-node"] = std::to_string(per_node / each);
  } else {
    // With --ntasks alone, Slurm would distribute the tasks without regard to the GPUs.
    request.options["ntasks"] = std::to_string(total(in_all) / each);
    const auto& type = in_all.front().type;
    request.options["gpus-per-task"] = (type.empty() ? "" : type + ':') + std::to_string(each);
  }
}

std::vector<GpuCount> gpus_for_each_task(const UserOptions& user, const Request& request) {
  const auto added = request.options.find("gpus-per-task");
  if (added != request.options.end()) return gpus_in_option(added->second);
  return gpus_in_option(user.text("gpus-per-task"));
}

long parse_megabytes(const std::string& size) {
  const auto digits = size.substr(0, size.find_first_not_of("0123456789"));
  const long value = to_count(digits).value_or(0);
  const auto unit = lower_case(size.substr(digits.size(), 1));
  if (unit == "t") return value << 20;
  if (unit == "g") return value << 10;
  if (unit == "k") return value >> 10;
  return value;
}

/// Divides each node's CPUs into `parts(node)` shares of whole cores, and returns the smallest
/// share.
template <class Parts>
long cpu_share(const std::vector<NodeResources>& nodes, long megabytes_per_cpu, Parts parts) {
  if (nodes.empty()) return 0;
  long share = LONG_MAX;
  for (const auto& node : nodes) {
    long cpus = node.cpus;
    if (megabytes_per_cpu > 0) cpus = std::min(cpus, node.megabytes / megabytes_per_cpu);
    const long each = cpus / parts(node);
    share = std::min(share, each - each % std::max(1, node.threads_per_core));
  }
  return share;
}

void ask_for_cpus(const UserOptions& user, const Site& site,
                  const std::vector<NodeResources>& nodes, int site_choice, Request& request) {
  if (user.any({"jobid", "cpus-per-task", "cpus-per-gpu", "mincpus", "extra-node-info",
                "cores-per-socket", "overcommit", "ntasks-per-core"}) ||
      user.text("tres-per-task").find("cpu") != std::string::npos ||
      request.options.contains("overcommit") || !user.gpus()) {
    return;
  }
  long per_cpu = user.any({"mem", "mem-per-gpu"}) ? 0 : site.default_megabytes_per_cpu;
  if (user.any({"mem-per-cpu"})) per_cpu = parse_megabytes(user.text("mem-per-cpu"));

  if (!user.whole_nodes()) {
    const long fair =
        cpu_share(nodes, per_cpu, [](const NodeResources& node) { return total(node.gpus); });
    if (site_choice <= 0 && site.has_default_cpus_per_gpu) return;
    const long share = site_choice > 0 ? std::min<long>(site_choice, fair) : fair;
    if (share == 0) return;
    // --cpus-per-gpu is right for any number of tasks, but it is not always usable. Together with
    // --gpus-per-task, Slurm 22.05 allocates too many GPUs of a type and 24.11 cannot fill unequal
    // nodes. Together with another GRES, 24.11 finds no node.
    const int per_task = total(gpus_for_each_task(user, request));
    const int per_node = total(user.gpus_per_node());
    if (per_task > 0) {
      request.options["cpus-per-task"] = std::to_string(share * per_task);
    } else if (split(user.text("gres"), ',').size() <= gpus_in_gres(user.text("gres")).size()) {
      request.options["cpus-per-gpu"] = std::to_string(share);
    } else if (!user.task_count() && per_node > 0) {
      const bool task_per_rank = request.options.contains("ntasks-per-node");
      request.options["cpus-per-task"] =
          std::to_string(share * (task_per_rank ? request.settings.gpus_per_rank : per_node));
    } else if (const int tasks = std::max(user.number("ntasks-per-node"), user.number("ntasks"));
               tasks > 0) {
      request.options["cpus-per-task"] =
          std::to_string(std::max<long>(1, share * per_node / tasks));
    }
    return;
  }
  // The job has whole nodes, but its job step gets one CPU per task, whatever --cpus-per-gpu says.
  const auto tasks = [&](const NodeResources& node) {
    const int each = std::max(1, request.settings.gpus_per_rank);
    if (request.options.contains("ntasks-per-node")) return total(user.gpus_per_node()) / each;
    if (user.number("ntasks-per-node") > 0) return user.number("ntasks-per-node");
    const int most = std::max(1, total(node.gpus) * request.settings.ranks_per_gpu / each);
    const int in_all = request.options.contains("ntasks") ? most : user.number("ntasks");
    if (in_all > 0) return std::min(in_all, most);
    return user.task_count() ? most : 1;
  };
  const long share = cpu_share(nodes, per_cpu, tasks);
  if (share > 0) request.options["cpus-per-task"] = std::to_string(share);
}

}  // namespace

Request request(const SrunCommand& command, const Environment& environment, const Site& site,
                const RequestPolicy& policy, StageSettings settings) {
  const UserOptions user{command, environment};
  settings.keep_cpus =
      user.any({"cpu-bind"}) && user.text("cpu-bind") != "verbose" && user.text("cpu-bind") != "v";
  settings.keep_memory = user.any({"mem-bind"});
  settings.keep_gpus =
      user.any({"gpu-bind", "accel-bind"}) ||
      (user.text("tres-bind").find("gpu") != std::string::npos && !user.implied_binding());
  settings.terminal &= !user.any({"output", "label"});
  settings.managed = policy.may_set_task_count;
  settings.task_output = user.any({"label"}) ||
                         (user.text("output") + user.text("error")).find("%t") != std::string::npos;
  settings.counted_tasks = user.task_count();
  if (settings.ranks_per_gpu == 1) {
    settings.ranks_per_gpu = std::max(1, user.number("ntasks-per-gpu"));
  }
  Request request{{}, settings};
  auto& options = request.options;

  if (policy.may_set_task_count) {
    const auto nodes = eligible_nodes(user, site);
    const bool possible = !asks_for_too_many(user, nodes);
    // Ranks that share a GPU are started by one task, which needs no CPU for each. Slurm's default
    // of a task on each node also suits a rank that owns its node.
    if (possible && !user.task_count() && settings.ranks_per_gpu == 1 && !settings.owns_node()) {
      ask_for_tasks(user, nodes, policy.can_fan_out, request);
    }
    if (possible) ask_for_cpus(user, site, nodes, policy.cpus_per_gpu, request);

    const auto has = [&](const char* type) {
      return std::count(site.mpi_types.begin(), site.mpi_types.end(), type) > 0;
    };
    // Another program may use MPI, which needs the type that the site has chosen for it.
    const bool keep_mpi = user.any({"mpi"}) || (site.has_default_mpi && !policy.built_on_yoke);
    if (!keep_mpi && (has("pmix") || has("pmi2"))) options["mpi"] = has("pmix") ? "pmix" : "pmi2";
    if (!user.any({"kill-on-bad-exit"})) options["kill-on-bad-exit"] = "1";
    request.settings.kill_on_failure =
        settings.watch && asked(command, environment, "kill-on-bad-exit") != "0";
    if (site.in_step && !user.any({"overlap", "exclusive", "exact"})) options["overlap"] = "";
    // --cpu-bind=none leaves each task all of the job step's CPUs to plan with. srun refuses it
    // together with any of the last four options here.
    if (site.binds_cpus &&
        !user.any({"cpu-bind", "hint", "threads-per-core", "ntasks-per-core", "extra-node-info"})) {
      options["cpu-bind"] = "none";
    }
  }
  request.settings.keep_pmi = !options.contains("mpi") && !policy.built_on_yoke;
  const bool narrows =
      user.gpus_per_task() || user.any({"ntasks-per-gpu"}) || options.contains("gpus-per-task");
  if (narrows && !settings.keep_gpus && site.can_unbind_gpus) options["gpu-bind"] = "none";
  if (options.contains("gpu-bind") && user.implied_binding()) {
    options["tres-bind"] = "gres/gpu:none";
  }
  // For a count with a type, Slurm 22.05 would generate a binding that it cannot parse itself.
  const auto per_task = gpus_for_each_task(user, request);
  if (!per_task.empty() && !settings.keep_gpus && !settings.bind_only) {
    options.emplace("gpu-bind", "per_task:" + std::to_string(total(per_task)));
  }
  return request;
}

}  // namespace yoke::slurm
