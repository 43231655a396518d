#include "slurm/site.hpp"

#include <algorithm>

#include "slurm/stale.hpp"
#include "topology/text.hpp"

namespace yoke::slurm {
namespace {

constexpr std::chrono::seconds patience(10);

std::string scontrol(Words arguments, const Environment& environment) {
  arguments.insert(arguments.begin(), "scontrol");
  const auto answer = capture(arguments, environment, patience);
  return answer && answer->status == 0 ? answer->out : "";
}

/// The value in a line of words such as "Key=value".
std::string field(const std::string& line, const std::string& key) {
  const auto start = (' ' + line).find(' ' + key + '=');
  if (start == std::string::npos) return {};
  const auto value = start + key.size() + 1;
  return line.substr(value, line.find_first_of(" \n", value) - value);
}

/// The id of an array's last task also names its siblings, so the job's own record is picked out.
std::string job_record(const std::string& job, const Environment& environment) {
  const auto text = '\n' + (job.empty() ? "" : scontrol({"--details", "show", "job", job}, environment));
  const auto start = text.find("\nJobId=" + job + ' ');
  return start == std::string::npos ? "" : text.substr(start, text.find("\nJobId=", start + 1) - start);
}

/// "[DAYS-]HH:MM:SS"; nothing for a word such as UNLIMITED.
std::optional<std::chrono::seconds> duration(const std::string& text) {
  auto fields = split(text.substr(text.find('-') + 1), ':');
  if (fields.size() != 3) return std::nullopt;
  const long days = text.find('-') == std::string::npos ? 0 : to_count(text.substr(0, text.find('-'))).value_or(0);
  const auto number = [&](std::size_t i) -> long { return to_count(fields[i]).value_or(0); };
  return std::chrono::seconds(((days * 24 + number(0)) * 60 + number(1)) * 60 + number(2));
}

void add_partition(Site& site, const std::string& partition, const Environment& environment) {
  site.has_default_cpus_per_gpu |= field(partition, "JobDefaults").find("DefCpuPerGPU") != std::string::npos;
  const auto per_cpu = to_count(field(partition, "DefMemPerCPU"));
  if (per_cpu) site.default_megabytes_per_cpu = *per_cpu;
  const auto most_cpus = to_count(field(partition, "MaxCPUsPerNode"));
  for (const auto& line : split(scontrol({"-o", "show", "nodes", field(partition, "Nodes")}, environment), '\n')) {
    const auto cpus = to_count(field(line, "CPUEfctv"));
    if (!cpus) continue;
    site.nodes.push_back(
        {field(line, "NodeName"), std::min(*cpus, most_cpus.value_or(*cpus)), gpus_in_gres(field(line, "Gres")),
         to_count(field(line, "ThreadsPerCore")).value_or(1),
         to_count(field(line, "RealMemory")).value_or(0) - to_count(field(line, "MemSpecLimit")).value_or(0)});
  }
}

}  // namespace

std::string ask_config(const Environment& environment) { return scontrol({"show", "config"}, environment); }

std::string config_value(const std::string& text, const std::string& key) {
  const auto start = text.find('\n' + key + ' ');
  const auto equals = text.find('=', start);
  if (equals == std::string::npos) return {};
  return trim(text.substr(equals + 1, text.find('\n', equals) - equals - 1));
}

Words ask_mpi_types(const std::string& srun, const Environment& environment) {
  const auto answer = capture({srun, "--mpi=list"}, environment, patience);
  return answer ? words(answer->out + answer->err) : Words{};
}

std::string explain_no_pmix(const Environment& environment) {
  const auto types = ask_mpi_types("srun", environment);
  const bool site_lacks = !types.empty() && std::count(types.begin(), types.end(), "pmix") == 0;
  return std::string("the ranks cannot find each other without PMIx. ") +
         (site_lacks ? "This site's Slurm was built without it (see srun --mpi=list): use one node, through yrun, or "
                       "ask the administrator for the mpi/pmix plugin"
                     : "Add --mpi=pmix to srun, or use yrun");
}

std::vector<NodeResources> parse_job_nodes(const std::string& text) {
  std::vector<NodeResources> nodes;
  for (const auto& line : split(text, '\n')) {
    if (!trim(line).starts_with("Nodes=") || field(line, "CPU_IDs").empty()) continue;
    const auto gres = field(line, "GRES");
    NodeResources node{
        {}, static_cast<int>(topology::parse_indexes(field(line, "CPU_IDs")).size()), gpus_in_gres(gres)};
    for (const auto& item : split(gres, ')')) {
      const auto list = item.find("(IDX:");
      if (list == std::string::npos || total(gpus_in_gres(item.substr(item.starts_with(',') ? 1 : 0))) == 0) continue;
      node.gpu_indexes = topology::united(node.gpu_indexes, topology::parse_indexes(item.substr(list + 5)));
    }
    for (const auto& name : expand_hosts(field(line, "Nodes"))) nodes.emplace_back(node).name = name;
  }
  return nodes;
}

std::vector<NodeResources> ask_job_nodes(const std::string& job, const Environment& environment) {
  return parse_job_nodes(job_record(job, environment));
}

JobStatus ask_job_status(const std::string& job, const Environment& environment) {
  const auto record = job_record(job, environment);
  const auto array = field(record, "ArrayJobId");
  JobStatus status{field(record, "JobState"), array.empty() ? job : array + '_' + field(record, "ArrayTaskId"),
                   to_count(field(record, "BatchFlag")).value_or(0) > 0, duration(field(record, "TimeLimit"))};
  if (status.time_left) *status.time_left -= duration(field(record, "RunTime")).value_or(std::chrono::seconds(0));
  return status;
}

std::string ask_node_address(const std::string& node, const Environment& environment) {
  return field(scontrol({"-o", "show", "node", node}, environment), "NodeAddr");
}

Site ask_site(const std::string& srun, const SrunCommand& command, const Environment& inherited, const Words& stale) {
  Site site;
  site.in_step = inherited.contains("SLURM_STEP_ID");
  const auto environment = without(inherited, stale);
  if (!asked(command, environment, "mpi")) site.mpi_types = ask_mpi_types(srun, environment);
  if (asked(command, environment, "clusters")) return site;

  const auto config = ask_config(environment);
  const auto task_plugins = config_value(config, "TaskPlugin");
  site.binds_cpus =
      task_plugins.find("affinity") != std::string::npos || task_plugins.find("cgroup") != std::string::npos;
  site.can_unbind_gpus =
      config_value(config, "SLURM_VERSION") >= "23.11" ||
      (config_value(config, "ConstrainDevices") == "yes" && task_plugins.find("cgroup") != std::string::npos);
  if (const auto job = asked(command, environment, "jobid")) {
    site.nodes = ask_job_nodes(*job, environment);
    return site;
  }
  site.has_default_cpus_per_gpu = config_value(config, "JobDefaults").find("DefCpuPerGPU") != std::string::npos;
  site.default_megabytes_per_cpu = to_count(config_value(config, "DefMemPerCPU")).value_or(0);
  const auto wanted = split(asked(command, environment, "partition").value_or(""), ',');
  for (const auto& line : split(scontrol({"--all", "-o", "show", "partition"}, environment), '\n')) {
    if (wanted.empty() ? field(line, "Default") == "YES"
                       : std::count(wanted.begin(), wanted.end(), field(line, "PartitionName")) > 0) {
      add_partition(site, line, environment);
    }
  }
  return site;
}

}  // namespace yoke::slurm
