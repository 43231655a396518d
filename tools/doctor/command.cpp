// Under srun, the first task of each node checks that node. All tasks then start yoke-network-test,
// which gathers the findings to task 0. Only task 0 prints them and sets the exit status.

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <iostream>

#include "base/text.hpp"
#include "slurm/gpus.hpp"
#include "slurm/site.hpp"
#include "slurm/step.hpp"
#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/doctor/diagnosis.hpp"

namespace yoke::tools {
namespace {

using enum Status;

constexpr auto doctor_usage = R"(Usage: [srun --mpi=pmix | yrun] yoke doctor [OPTION...]

Checks this node, or every node of the job step, for faults that make GPU jobs fail or run slowly.
It then times an all-reduce.
Exits with 1 if a check has failed, and with 0 if there are at most warnings.

Options)";

constexpr std::chrono::seconds network_limit(150);

std::vector<Interface> list_interfaces() {
  ifaddrs* list = nullptr;
  std::vector<Interface> found;
  if (getifaddrs(&list) != 0) return found;
  for (const auto* each = list; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr) continue;
    const int family = each->ifa_addr->sa_family;
    const bool usable =
        (family == AF_INET || family == AF_INET6) && (each->ifa_flags & IFF_RUNNING) != 0;
    if (usable && std::ranges::count(found, each->ifa_name, &Interface::name) == 0) {
      found.push_back({each->ifa_name, (each->ifa_flags & IFF_LOOPBACK) != 0});
    }
  }
  freeifaddrs(list);
  return found;
}

Diagnosis check_node(const Environment& environment) {
  NodeState state{environment,
                  "/",
                  {},
                  topology::driver_gpus(false),
                  list_interfaces(),
                  slurm::ask_config(environment)};
  Diagnosis diagnosis;
  const auto add = [&](const char* name, Finding finding) {
    diagnosis.entries.push_back({name, std::move(finding), {slurm::node_name(environment)}});
  };
  bool has_topology = false;
  try {
    state.node = topology::discover_in_time(value_of(environment, "YOKE_TOPOLOGY"));
    has_topology = true;
    add("topology", {ok, fmt::format("{}, {}, {}", counted(state.node.cores.size(), "core"),
                                     counted(state.node.gpus.size(), "GPU"),
                                     counted(state.node.nics.size(), "fabric NIC"))});
  } catch (const std::exception& error) {
    add("topology",
        {failed, error.what(), "see whether lstopo works, and check YOKE_TOPOLOGY and HWLOC_*"});
  }
  for (const auto& [name, check] : {std::pair{"plugin", &check_plugin},
                                    {"PMIx", &check_pmix},
                                    {"gres.conf", &check_gres},
                                    {"versions", &check_versions},
                                    {"PyTorch", &check_pytorch},
                                    {"isolation", &check_isolation},
                                    {"interface", &check_interface},
                                    {"locked memory", &check_locked_memory},
                                    {"shared memory", &check_shared_memory},
                                    {"PCIe ACS", &check_acs},
                                    {"PCIe width", &check_link_width}}) {
    if (!has_topology && (check == check_gres || check == check_acs || check == check_link_width)) {
      add(name, {not_checked, "it needs the topology"});
      continue;
    }
    try {
      add(name, check(state));
    } catch (const std::exception& error) {
      add(name, {not_checked, error.what()});
    }
  }
  return diagnosis;
}

Words network_command(bool is_rank, bool on_cpus, const Environment& environment) {
  Words command{installed_file("libexec/yoke/yoke-network-test")};
  if (on_cpus) command.emplace_back("--cpu");
  if (is_rank) return command;
  if (!slurm::sees_a_gpu(environment)) command.insert(command.begin(), "-n2");
  command.insert(command.begin(), {installed_file("bin/yrun"), "--yoke-local"});
  return command;
}

Finding network_failure(const std::optional<Captured>& answer) {
  auto message = fmt::format("it did not start, or did not end in {} s", network_limit.count());
  if (answer) message = trim(answer->err);
  const char* cure = "fix the faults above, or run a job with NCCL_DEBUG=INFO";
  if (message.find("PMIx") != std::string::npos) {
    cure =
        "use yrun or --mpi=pmix; if PMIx itself fails, export PMIX_MCA_psec=native "
        "PMIX_MCA_gds=hash";
  }
  if (answer && message.empty()) {
    message = fmt::format("it ended with status {} and no result; another rank may have said why",
                          answer->status);
  }
  return {failed, join(split(message, '\n'), "; "), cure};
}

/// Runs the network test. If it succeeds, task 0's diagnosis becomes that of the whole job step.
/// Otherwise the failure is added to this node's diagnosis.
void test_network(Diagnosis& diagnosis, const Words& command, Environment environment,
                  bool prints_result) {
  if (!diagnosis.entries.empty()) environment["YOKE_FINDINGS"] = to_json(diagnosis);
  const auto answer = capture(command, environment, network_limit);
  const auto start = answer ? ('\n' + answer->out).rfind("\n{") : std::string::npos;
  if (!prints_result && answer) std::cerr << answer->err;
  if (prints_result && start != std::string::npos) {
    diagnosis = diagnose_step(answer->out.substr(start, answer->out.find('\n', start) - start));
    return;
  }
  diagnosis.entries.push_back({"all-reduce", network_failure(answer)});
  diagnosis.entries.push_back(
      {"slow nodes", {not_checked, "the all-reduce test, which compares them, did not finish"}});
}

}  // namespace

int doctor_command(const Words& arguments) {
  const auto environment = current_environment();
  std::string device = lower_case(value_of(environment, "YOKE_COMPUTE")) == "cpu" ? "cpu" : "auto";
  po::options_description options(doctor_usage, 110);
  auto add = options.add_options();
  add("no-all-reduce", "leave the GPUs alone, as on a node that runs jobs; checks one node only");
  add("device", po::value(&device)->value_name("KIND"),
      "auto, or cpu for an all-reduce in host memory (default: as YOKE_COMPUTE says, else auto)");
  add("json", "print JSON");
  const auto given = parse_options("doctor", options, arguments);
  if (!given) return 0;
  if (device != "auto" && device != "cpu") {
    throw std::invalid_argument("--device takes auto or cpu, not '" + device + "'");
  }

  const bool is_rank =
      slurm::whereabouts(environment) == slurm::Where::task || environment.contains("PMIX_RANK");
  const auto is_zero = [&](const char* ours, const char* slurms) {
    return !is_rank || value_of(environment, environment.contains(ours) ? ours : slurms) == "0";
  };
  const bool alone = given->count("no-all-reduce") > 0;
  const bool checks = is_zero("LOCAL_RANK", "SLURM_LOCALID");
  const bool prints_result = alone ? checks : is_zero("RANK", "SLURM_PROCID");
  Diagnosis diagnosis;
  if (checks) diagnosis = check_node(environment);
  if (alone) {
    diagnosis.entries.push_back({"all-reduce", {not_checked, "as --no-all-reduce was given"}});
  }
  try {
    if (!alone) {
      test_network(diagnosis, network_command(is_rank, device == "cpu", environment), environment,
                   prints_result);
    }
  } catch (const std::runtime_error& error) {  // The runtime is not installed.
    diagnosis.entries.push_back({"all-reduce", {not_checked, error.what()}});
  }
  if (!prints_result) return 0;
  std::cout << (given->count("json") > 0 ? to_json(diagnosis) : to_text(diagnosis));
  return diagnosis.worst() == failed ? 1 : 0;
}

}  // namespace yoke::tools
