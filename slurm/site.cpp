#include "slurm/site.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "slurm/stale.hpp"
#include "slurm/step.hpp"

namespace yoke::slurm {
namespace {

constexpr std::chrono::seconds query_timeout(10);

std::string scontrol(Words arguments, const Environment& environment,
                     std::chrono::seconds limit = query_timeout) {
  arguments.insert(arguments.begin(), "scontrol");
  const auto answer = capture(arguments, environment, limit);
  return answer && answer->status == 0 ? answer->out : "";
}

/// Returns the value of `key` in a line of "Key=value" words.
std::string field(const std::string& line, const std::string& key) {
  const auto start = (' ' + line).find(' ' + key + '=');
  if (start == std::string::npos) return {};
  const auto value = start + key.size() + 1;
  return line.substr(value, line.find_first_of(" \n", value) - value);
}

/// Returns the job's own record. For an array's last task, scontrol also prints the other tasks.
std::string job_record(const std::string& job, const Environment& environment) {
  if (job.empty()) return {};
  const auto text = '\n' + scontrol({"--details", "show", "job", job}, environment);
  const auto start = text.find("\nJobId=" + job + ' ');
  if (start == std::string::npos) return {};
  return text.substr(start, text.find("\nJobId=", start + 1) - start);
}

/// Parses "[DAYS-]HH:MM:SS". Returns nothing for a word such as UNLIMITED.
std::optional<std::chrono::seconds> parse_duration(const std::string& text) {
  const auto dash = text.find('-');
  const auto fields = split(text.substr(dash + 1), ':');
  if (fields.size() != 3) return std::nullopt;
  long days = 0;
  if (dash != std::string::npos) days = to_count(text.substr(0, dash)).value_or(0);
  const auto number = [&](std::size_t i) -> long { return to_count(fields[i]).value_or(0); };
  return std::chrono::seconds(((days * 24 + number(0)) * 60 + number(1)) * 60 + number(2));
}

/// Reads scontrol's lines for a node and for a partition that holds it.
std::optional<NodeResources> parse_node(const std::string& line, const std::string& partition) {
  const auto cpus = to_count(field(line, "CPUEfctv"));
  if (!cpus) return std::nullopt;
  const auto most_cpus = to_count(field(partition, "MaxCPUsPerNode"));
  return NodeResources{field(line, "NodeName"), std::min(*cpus, most_cpus.value_or(*cpus)),
                       gpus_in_gres(field(line, "Gres")),
                       to_count(field(line, "ThreadsPerCore")).value_or(1),
                       to_count(field(line, "RealMemory")).value_or(0) -
                           to_count(field(line, "MemSpecLimit")).value_or(0)};
}

Words partition_lines(const Environment& environment) {
  return split(scontrol({"--all", "-o", "show", "partition"}, environment), '\n');
}

bool is_default(const std::string& partition) { return field(partition, "Default") == "YES"; }

void add_partition(Site& site, const std::string& partition, const Environment& environment) {
  site.has_default_cpus_per_gpu |=
      field(partition, "JobDefaults").find("DefCpuPerGPU") != std::string::npos;
  const auto per_cpu = to_count(field(partition, "DefMemPerCPU"));
  if (per_cpu) site.default_megabytes_per_cpu = *per_cpu;
  for (const auto& line :
       split(scontrol({"-o", "show", "nodes", field(partition, "Nodes")}, environment), '\n')) {
    if (const auto node = parse_node(line, partition)) site.nodes.push_back(*node);
  }
}

}  // namespace

std::string ask_config(const Environment& environment) {
  return scontrol({"show", "config"}, environment);
}

std::string config_value(const std::string& text, const std::string& key) {
  const auto start = text.find('\n' + key + ' ');
  const auto equals = text.find('=', start);
  if (equals == std::string::npos) return {};
  return trim(text.substr(equals + 1, text.find('\n', equals) - equals - 1));
}

Words ask_mpi_types(const std::string& srun, const Environment& environment) {
  const auto answer = capture({srun, "--mpi=list"}, environment, query_timeout);
  return answer ? words(answer->out + answer->err) : Words{};
}

std::string explain_no_rendezvous(const Environment& environment) {
  const auto types = ask_mpi_types("srun", environment);
  const bool site_lacks = !types.empty() && std::count(types.begin(), types.end(), "pmix") == 0;
  return fmt::format("the ranks cannot find each other. Add --mpi={} to srun, or use yrun",
                     site_lacks ? "pmi2" : "pmix");
}

std::vector<NodeResources> parse_job_nodes(const std::string& text) {
  std::vector<NodeResources> nodes;
  for (const auto& line : split(text, '\n')) {
    if (!trim(line).starts_with("Nodes=") || field(line, "CPU_IDs").empty()) continue;
    const auto gres = field(line, "GRES");
    NodeResources node{{},
                       static_cast<int>(topology::parse_indexes(field(line, "CPU_IDs")).size()),
                       gpus_in_gres(gres)};
    for (const auto& item : split(gres, ')')) {
      const auto list = item.find("(IDX:");
      if (list == std::string::npos) continue;
      const auto resource = item.starts_with(',') ? item.substr(1) : item;
      if (total(gpus_in_gres(resource)) == 0) continue;
      node.gpu_indexes =
          topology::united(node.gpu_indexes, topology::parse_indexes(item.substr(list + 5)));
    }
    for (const auto& name : expand_hosts(field(line, "Nodes"))) {
      nodes.emplace_back(node).name = name;
    }
  }
  return nodes;
}

std::vector<NodeResources> ask_job_nodes(const std::string& job, const Environment& environment) {
  return parse_job_nodes(job_record(job, environment));
}

std::optional<NodeResources> ask_own_node(const Environment& environment,
                                          std::chrono::seconds limit) {
  const auto node =
      scontrol({"--all", "-o", "show", "node", node_name(environment)}, environment, limit);
  const auto name = value_of(environment, "SLURM_JOB_PARTITION");
  if (node.empty() || name.empty()) return parse_node(node, "");
  return parse_node(node, scontrol({"--all", "-o", "show", "partition", name}, environment, limit));
}

JobStatus ask_job_status(const std::string& job, const Environment& environment) {
  const auto record = job_record(job, environment);
  const auto array = field(record, "ArrayJobId");
  JobStatus status{field(record, "JobState"),
                   array.empty() ? job : array + '_' + field(record, "ArrayTaskId"),
                   to_count(field(record, "BatchFlag")).value_or(0) > 0,
                   parse_duration(field(record, "TimeLimit")), field(record, "Requeue") != "0"};
  if (status.time_left) {
    *status.time_left -= parse_duration(field(record, "RunTime")).value_or(std::chrono::seconds(0));
  }
  return status;
}

std::string ask_default_partition(const Environment& environment) {
  for (const auto& line : partition_lines(environment)) {
    if (is_default(line)) return field(line, "PartitionName");
  }
  return "";
}

std::string address_of_node(const std::string& node, const Environment& environment) {
  if ((host_name() + '.').starts_with(node_name(environment) + '.')) return node;
  const auto address = field(scontrol({"-o", "show", "node", node}, environment), "NodeAddr");
  return address.empty() ? node : address;
}

Environment for_scancel(Environment environment) {
  std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("SCANCEL_"); });
  return environment;
}

bool signal_step_of(pid_t srun, int signal, const Environment& environment) {
  constexpr std::chrono::seconds limit(5);
  Words query{"-o", "show", "step"};
  if (environment.contains("SLURM_JOB_ID")) query.push_back(environment.at("SLURM_JOB_ID"));
  const auto short_name = [](const std::string& host) { return host.substr(0, host.find('.')); };
  for (const auto& line : split(scontrol(query, environment, limit), '\n')) {
    const auto owner = split(field(line, "SrunHost:Pid"), ':');
    if (owner.size() != 2 || to_count(owner[1]) != srun ||
        short_name(owner[0]) != short_name(host_name())) {
      continue;
    }
    const auto answer =
        capture({"scancel", "--signal=" + std::to_string(signal), field(line, "StepId")},
                for_scancel(environment), limit);
    return answer && answer->status == 0;
  }
  return false;
}

Site ask_site(const std::string& srun, const SrunCommand& command, const Environment& inherited,
              const Words& stale) {
  Site site;
  site.in_step = names_a_step(inherited);
  const auto environment = without(inherited, stale);
  if (!asked(command, environment, "mpi")) site.mpi_types = ask_mpi_types(srun, environment);
  if (asked(command, environment, "clusters")) return site;

  const auto config = ask_config(environment);
  const auto default_mpi = config_value(config, "MpiDefault");
  site.has_default_mpi = !default_mpi.empty() && default_mpi != "none" && default_mpi != "(null)";
  const auto task_plugins = config_value(config, "TaskPlugin");
  site.binds_cpus = task_plugins.find("affinity") != std::string::npos ||
                    task_plugins.find("cgroup") != std::string::npos;
  site.can_unbind_gpus = config_value(config, "SLURM_VERSION") >= "23.11" ||
                         (config_value(config, "ConstrainDevices") == "yes" &&
                          task_plugins.find("cgroup") != std::string::npos);
  if (const auto job = asked(command, environment, "jobid")) {
    site.nodes = ask_job_nodes(*job, environment);
    return site;
  }
  site.has_default_cpus_per_gpu =
      config_value(config, "JobDefaults").find("DefCpuPerGPU") != std::string::npos;
  site.default_megabytes_per_cpu = to_count(config_value(config, "DefMemPerCPU")).value_or(0);
  const auto wanted = split(asked(command, environment, "partition").value_or(""), ',');
  for (const auto& line : partition_lines(environment)) {
    const bool is_wanted =
        std::count(wanted.begin(), wanted.end(), field(line, "PartitionName")) > 0;
    if (is_wanted || (wanted.empty() && is_default(line))) add_partition(site, line, environment);
  }
  return site;
}

}  // namespace yoke::slurm
